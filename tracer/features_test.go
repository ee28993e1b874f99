package tracer

import "testing"

func TestReturnProbesTripSeccomp(t *testing.T) {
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
		if got := returnProbesTripSeccomp(release); got != want {
			t.Errorf("returnProbesTripSeccomp(%q) = %t", release, got)
		}
	}
}
