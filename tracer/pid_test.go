package tracer_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A large process stays in /proc while the kernel frees its memory, and no probe can see it end.
func TestResolveRefusesAProcessThatIsEnding(t *testing.T) {
	large := exec.CommandContext(t.Context(), "dd", "if=/dev/zero", "of=/dev/null", "bs=512M")
	if err := large.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = large.Wait() }() // It is killed.
	pid := large.Process.Pid
	for status := (proc.Status{}); status.Anon < 500<<20 && tracee.WillExit(pid); time.Sleep(10 * time.Millisecond) {
		status, _ = proc.Of(pid).Status() // It is read again.
	}
	if _, err := tracer.Resolve(pid); err != nil {
		t.Errorf("while it runs: %v", err)
	}

	if err := large.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	for tracee.WillExit(pid) {
		time.Sleep(100 * time.Microsecond)
	}
	if _, err := tracer.Resolve(pid); err == nil || !strings.Contains(err.Error(), "has ended") {
		t.Errorf("while it ends, the error is %v", err)
	}
}
