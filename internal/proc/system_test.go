package proc_test

import (
	"os"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/internal/testenv"
)

func TestTimerSlackIsSetForEveryThread(t *testing.T) {
	testenv.NeedRoot(t)
	if err := proc.SetTimerSlack(70 * time.Microsecond); err != nil {
		t.Fatal(err)
	}
	for _, thread := range proc.Threads(os.Getpid()) {
		if slack, err := os.ReadFile(proc.Of(thread).Path("timerslack_ns")); string(slack) != "70000\n" {
			t.Errorf("thread %d has a slack of %q: %v", thread, slack, err)
		}
	}
}
