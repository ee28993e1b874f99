package e2e_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

type postmortem struct {
	Wanted  int64 `json:"wanted_bytes"`
	Missing int64 `json:"missing_bytes"`
	Limit   int64 `json:"limit_bytes"`
	Held    []struct {
		Layer string
		Site  frame
		Bytes int64
	}
	Roles     roles
	Estimates []estimate
	Savings   []struct {
		Change    string
		Bytes     int64
		MakesRoom bool `json:"makes_room"`
	}
}

// The evidence of both the peak and the failure is freed within microseconds.
func TestCUDAPeakAndPostmortem(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it would fill the GPU")
	}
	setenv(t, append(testenv.SharedGPUs(t), "STANDIN_MB=1024")...)
	j := torchJob(testenv.TorchCUDA(t), "postmortem.py").with("STEP_SECONDS=0.05")
	tr := byRun(t, j)
	tr.wantClean(t)
	of := func(kind string) finding {
		i := slices.IndexFunc(tr.Findings, func(f finding) bool { return f.Kind == kind })
		if i < 0 {
			t.Fatalf("no %s among %+v", kind, tr.Findings)
		}
		return tr.Findings[i]
	}

	const weights = 100 << 20
	// What was made just before the failure is a spike too, and comes first.
	tr.Findings = slices.DeleteFunc(tr.Findings, func(f finding) bool { return f.Kind == "spike" && f.Site.Line == j.line(t, "first") })
	if f := of("spike"); f.Bytes != tr.truth.Peak-weights || f.Site.Line != j.line(t, "block") || f.FirstStep != 10 {
		t.Errorf("torch's peak is %d, and the spike %+v", tr.truth.Peak, f)
	}
	f := of("oom")
	held := make(map[int]int64)
	for _, k := range f.Postmortem.Held {
		held[k.Site.Line] += k.Bytes
	}
	if m := f.Postmortem; m.Wanted != 900<<20 || m.Missing != m.Wanted-tr.truth.Free || f.Site.Line != j.line(t, "block") ||
		held[j.line(t, "weights")] != weights || held[j.line(t, "first")] != tr.truth.Live-weights {
		t.Errorf("torch had %d bytes live and %d free, and the post-mortem is %+v", tr.truth.Live, tr.truth.Free, m)
	}
}
