package tracer

import (
	"strings"
	"testing"
)

func TestWhyDenied(t *testing.T) {
	for _, c := range []struct {
		reader, owner, scope int
		want                 string
	}{
		{1000, 1001, 0, "another user's: run memphase with sudo"},
		{1000, 1001, 1, "another user's: run memphase with sudo"},
		{1000, 1000, 1, "ptrace_scope is 1: run memphase with sudo"},
		{1000, 1000, 0, "has forbidden it: run memphase with sudo"},
		{0, 1000, 1, "give it CAP_SYS_PTRACE"},
		{0, 0, 3, "binds root too"},
		{1000, 1001, 3, "binds root too"},
	} {
		if got := whyDenied(c.reader, c.owner, c.scope); !strings.Contains(got.Error(), c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
