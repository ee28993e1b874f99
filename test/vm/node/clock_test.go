//go:build guest

package node_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

func TestClockIsSet(t *testing.T) {
	job := start(t, []string{"STEP_SECONDS=0.2"}, os.Getenv("PYTHON"), "/job.d/service.py", "leaky")
	job.await("step 0;")
	recording, began := filepath.Join(t.TempDir(), "job.db"), time.Now()
	tracer := start(t, nil, "memphase", "attach", "-o", recording, strconv.Itoa(job.Process.Pid))
	tracer.await("tracing pid")
	for _, jump := range []time.Duration{24 * time.Hour, -48 * time.Hour, 24 * time.Hour} {
		check(t, syscall.Settimeofday(new(syscall.NsecToTimeval(time.Now().Add(jump).UnixNano()))))
		time.Sleep(3 * time.Second)
	}
	// It is killed, so the recording has only what was committed meanwhile.
	check(t, tracer.Process.Kill())
	_ = tracer.Wait()
	elapsed := time.Since(began)
	job.finish()

	out, err := exec.Command("memphase", "report", "--format", "json", recording).Output()
	check(t, err)
	var report struct {
		Processes []struct {
			Steps  int
			Phases []struct{ Seconds float64 }
		}
		Findings []struct{ Kind string }
	}
	check(t, json.Unmarshal(out, &report))
	p := report.Processes[0]
	var seconds float64
	for _, phase := range p.Phases {
		if seconds += phase.Seconds; phase.Seconds < 0 {
			t.Errorf("a phase took %f s", phase.Seconds)
		}
	}
	if seconds < 6 || seconds > elapsed.Seconds() || p.Steps < 12 || len(report.Findings) == 0 {
		t.Errorf("in %v, it has %d steps in %.1f s, and the findings %v", elapsed, p.Steps, seconds, report.Findings)
	}
}
