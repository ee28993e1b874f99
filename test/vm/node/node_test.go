//go:build guest

// Package node_test runs memphase node on a whole machine, which only a guest may do.
package node_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A process is read line by line. If it never says what is awaited, the guest times out.
type process struct {
	*exec.Cmd
	t      *testing.T
	input  io.Closer
	output *bufio.Scanner
}

func start(t *testing.T, env []string, argv ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), argv[0], argv[1:]...), t: t}
	p.Env = append(os.Environ(), env...)
	var err error
	p.input, err = p.StdinPipe()
	check(t, err)
	output, err := p.StdoutPipe()
	check(t, err)
	p.Stderr, p.output = p.Stdout, bufio.NewScanner(output)
	check(t, p.Start())
	return p
}

func (p *process) await(text string) {
	p.t.Helper()
	for p.output.Scan() {
		if p.t.Log(p.output.Text()); strings.Contains(p.output.Text(), text) {
			return
		}
	}
	p.t.Fatalf("%s ended before it wrote %q", p, text)
}

func (p *process) finish() {
	p.t.Helper()
	check(p.t, p.input.Close())
	for p.output.Scan() { //nolint:revive // It must not block on a full pipe.
	}
	check(p.t, p.Wait())
}

func TestUnconfinedNode(t *testing.T) {
	job := func(variant string, env ...string) *process {
		p := start(t, append(env, "STEP_SECONDS=0.2"), os.Getenv("PYTHON"), "/job.d/service.py", variant)
		p.await("step 0;")
		return p
	}
	const cuda = "LIBRARY=/job.d/libcuda.so.1"
	// The first node has only the job with CUDA, and the second has both.
	for _, flags := range [][]string{nil, {"--all"}} {
		folder := t.TempDir()
		plain := job("leaky")
		node := start(t, nil, append([]string{"memphase", "node", "-o", folder}, flags...)...)
		node.await("Ctrl-C stops")
		training := job("leaky", cuda)
		want := map[int]string{training.Process.Pid: "exact"}
		if flags != nil {
			want[plain.Process.Pid] = "off"
		}
		for unheard := maps.Clone(want); len(unheard) > 0; {
			node.await(": leak of ")
			maps.DeleteFunc(unheard, func(pid int, _ string) bool { return strings.HasSuffix(node.output.Text(), fmt.Sprint("pid ", pid)) })
		}
		check(t, node.Process.Signal(syscall.SIGTERM))
		for _, p := range []*process{node, plain, training} {
			p.finish()
		}
		wantLeaks(t, folder, want)
	}
}

// wantLeaks takes the coverage of cuda-driver by the PIDs that leak.
func wantLeaks(t *testing.T, folder string, want map[int]string) {
	recordings, err := filepath.Glob(filepath.Join(folder, "*.db"))
	check(t, err)
	out, err := exec.CommandContext(t.Context(), "memphase", "report", "--format", "json", folder).Output()
	check(t, err)
	var report struct {
		Processes []struct {
			PID      int
			Coverage map[string]string
		}
		Findings []struct {
			PID   int
			Phase string
		}
	}
	check(t, json.Unmarshal(out, &report))

	if len(recordings) != len(want) || len(report.Findings) != len(want) {
		t.Errorf("want a recording and a leak for each of %v, got %v and %+v", want, recordings, report.Findings)
	}
	for _, f := range report.Findings {
		if want[f.PID] == "" || f.Phase != "transform" {
			t.Errorf("found %+v", f)
		}
	}
	for _, p := range report.Processes {
		if p.Coverage["cuda-driver"] != want[p.PID] {
			t.Errorf("got %+v, want %v", p, want)
		}
	}
}
