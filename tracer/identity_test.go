package tracer

import (
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

func TestRefreshIdentity(t *testing.T) {
	pid, set := testenv.StartEnvSetter(t)
	p := &tracee.Process{Process: record.Process{PID: pid}, Tasks: new(stall.Scheduler).NewQueue(nil)}
	w := &identityWatch{process: p}
	w.start("")
	now := uint64(time.Hour)
	pass := func(d time.Duration) (looks int) {
		for end := now + uint64(d); now < end; now += uint64(time.Second / 2) {
			due := w.due
			if w.refresh(now); w.due != due {
				looks++
			}
		}
		return looks
	}

	pass(10 * time.Minute)
	set("RANK", "3")
	if pass(5 * time.Second); p.Rank != 3 {
		t.Errorf("five seconds after it took rank 3, an old process has rank %d", p.Rank)
	}
	pass(10 * time.Minute)
	set("RANK", "4")
	if pass(time.Minute); p.Rank != 4 {
		t.Errorf("a minute after it changed to rank 4, it has rank %d", p.Rank)
	}
	pass(10 * time.Minute)
	if looks := pass(time.Hour); looks != 60 {
		t.Errorf("a settled process was looked at %d times in an hour", looks)
	}
}
