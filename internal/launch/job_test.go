package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// identity is a script that prints who runs it, where, and with what.
const identity = `grep -E '^(Uid|Gid|Groups|Cap)' /proc/self/status; pwd; env | sort`

const settings = `umask; cat /proc/self/limits`

// inheritance is all that a process inherits.
const inheritance = identity + `; ` + settings + `; ls /proc/self/fd; cat /proc/self/oom_score_adj; grep -E '^Sig(Ign|Blk)' /proc/self/status`

func TestJobInheritsExactly(t *testing.T) {
	for _, setUp := range []string{
		":",
		"ulimit -Sn 200; umask 027; cd /; exec 7</dev/null",
		"trap '' HUP INT",
		"trap '' QUIT USR1 PIPE",
	} {
		t.Run(setUp, func(t *testing.T) {
			if strings.Contains(setUp, "QUIT") {
				needCgo(t)
			}
			script := setUp + `; exec "$@"`
			want := output(t, command(t, "sh", "-c", script, "sh", "sh", "-c", inheritance))
			got := output(t, command(t, "sh", "-c", script, "sh", self(t), "run", "sh", "-c", inheritance))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-alone +launched):\n%s", diff)
			}
		})
	}
}

func TestJobStatus(t *testing.T) {
	dir := t.TempDir()
	for _, f := range []struct {
		name, content string
		mode          os.FileMode
	}{
		{"first/shadowed", "", 0o644},
		{"second/shadowed", "#!/bin/sh\nexit 4", 0o755},
		{"first/data", "", 0o644},
		{"first/bare", `echo "$1"; exit 5`, 0o755},
		{"first/orphan", "#!/no/such/interpreter", 0o755},
	} {
		path := filepath.Join(dir, f.name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(f.content), f.mode))
	}

	for _, tt := range []struct {
		argv []string
		code int
		out  string
	}{
		{[]string{"sh", "-c", "exit 3"}, 3, ""},
		{[]string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{[]string{"shadowed"}, 4, ""},
		{[]string{"bare", "a b"}, 5, "a b"},
		{[]string{"absent"}, 127, `run "absent": command not found`},
		{[]string{""}, 127, `run "": command not found`},
		{[]string{"./absent"}, 127, `run "./absent": no such file or directory`},
		{[]string{"orphan"}, 127, `run "orphan": interpreter: no such file or directory`},
		{[]string{"data"}, 126, `run "data": permission denied`},
		{[]string{"./first"}, 126, `run "./first": permission denied`},
		{nil, 125, "no command to run"},
	} {
		cmd := command(t, append([]string{self(t), "run"}, tt.argv...)...)
		cmd.Dir = dir
		cmd.Env = []string{"PATH=first:second:/usr/bin:/bin"}
		if out, code := outcome(t, cmd); code != tt.code || strings.TrimSpace(out) != tt.out {
			t.Errorf("%q: got %d %q, want %d %q", tt.argv, code, out, tt.code, tt.out)
		}
	}
}

func TestJobSurvivesKill(t *testing.T) {
	s := onPipes(t, command(t, self(t), "run", "cat"))
	s.send("before\n")
	s.expect("before")
	must(t, s.Process.Kill())
	s.expectExit(-1)
	s.send("after\n")
	s.expect("after")
}
