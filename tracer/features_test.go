package tracer

import (
	"io"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer/internal/trap"
)

func TestMissingCapabilities(t *testing.T) {
	const least = capBPF | capPerfmon | capSysPtrace | capCheckpointRestore | capDACReadSearch
	// CapEff in a container of Docker's, with no option.
	const docker = 0xa80425fb
	for _, c := range []struct {
		name string
		held capabilities
		root bool
		want string
	}{
		{"the least", least, true, ""},
		{"none", 0, true, "CAP_BPF CAP_PERFMON CAP_SYS_PTRACE CAP_CHECKPOINT_RESTORE CAP_DAC_READ_SEARCH"},
		{"a container", docker, true, "CAP_BPF CAP_PERFMON CAP_SYS_PTRACE CAP_CHECKPOINT_RESTORE"},
		{"a container with CAP_SYS_ADMIN", docker | capSysAdmin, true, "CAP_SYS_PTRACE"},
		{"root, shut out of others' files", least &^ capDACReadSearch, true, "CAP_DAC_READ_SEARCH"},
		{"a user's own tracer", capSysAdmin | capSysPtrace, false, ""},
	} {
		if got := strings.Join(c.held.missing(c.root), " "); got != c.want {
			t.Errorf("%s lacks %q, want %q", c.name, got, c.want)
		}
	}
}

func TestReleaseTripsSeccomp(t *testing.T) {
	for release, want := range map[string]bool{
		"5.14.0-427.el9.x86_64":      false,
		"6.1.0-59-cloud-amd64":       false,
		"6.10.14":                    false,
		"6.11":                       true,
		"6.11.0-29-generic":          true,
		"6.12.13":                    true,
		"6.12.14":                    false,
		"6.12.122+deb12-cloud-amd64": false,
		"6.13-rc1":                   true,
		"6.13.2-arch1-1":             true,
		"6.13.3":                     false,
		"6.14.0":                     false,
		"7.11.0":                     false,
	} {
		if got := releaseTripsSeccomp(release); got != want {
			t.Errorf("releaseTripsSeccomp(%q) = %t", release, got)
		}
	}
}

// No kernel that the tests have is one that kills, so a forbidden call of the child's own stands in.
func TestProbeSeccompTrial(t *testing.T) {
	testenv.NeedRoot(t)
	for trespass, want := range map[bool]trap.Outcome{false: trap.Survived, true: trap.Killed} {
		if got, err := tryReturnProbe(trespass); got != want || err != nil {
			t.Errorf("with a forbidden call (%t), the outcome is %v (%v), want %v", trespass, got, err, want)
		}
	}
	if got, err := trap.UnderSeccomp(false, func(int, uintptr) (io.Closer, error) { return io.NopCloser(nil), nil }); got != trap.Unprobed || err != nil {
		t.Errorf("with no probe, the outcome is %v (%v)", got, err)
	}
}
