package poll

import (
	"context"
	"testing"
	"time"
)

func TestPaceSpendsItsCreditFirst(t *testing.T) {
	const work = 100 * time.Millisecond
	p := Pace{Budget: Budget{Rest: 3, SustainedRest: 50, Credit: time.Second}}
	now := time.Now()
	round := func() time.Duration {
		now = now.Add(work)
		rest := p.Wait(Round{Work: work, Period: time.Millisecond}, now)
		now = now.Add(rest)
		return rest
	}
	for i := range 10 {
		if rest := round(); rest != 3*work {
			t.Fatalf("within the credit, round %d is followed by %v", i, rest)
		}
	}
	for range 10 {
		round()
	}
	if rest := round(); work+rest != 50*work {
		t.Errorf("in the long run, a round is followed by %v", rest)
	}
	if rest := p.Wait(Round{Period: time.Hour}, now); rest != time.Hour {
		t.Errorf("a period of an hour gives %v", rest)
	}
}

func TestWaitsEndTogether(t *testing.T) {
	const ms = time.Millisecond
	start := time.Unix(1000, 0)
	for _, c := range []struct{ from, wait, want time.Duration }{
		{3 * ms, 100 * ms, 100 * ms}, {51 * ms, 50 * ms, 100 * ms}, {30 * ms, 50 * ms, 100 * ms}, {3 * ms, 25 * ms, 28 * ms}, {3 * ms, 0, 3 * ms},
	} {
		if end := c.from + Aligned(start.Add(c.from), c.wait); end != c.want {
			t.Errorf("a wait of %v from %v ends at %v, want %v", c.wait, c.from, end, c.want)
		}
	}
}

// A countdown cancels a context at its last round.
type countdown struct {
	left   int
	cancel func()
	closed bool
}

func (c *countdown) Poll(context.Context, time.Duration) Round {
	c.left--
	if c.left > 0 {
		return Round{}
	}
	c.cancel()
	return Round{Period: time.Hour}
}

func (c *countdown) Close() { c.closed = true }

type hanging struct{ started, release chan struct{} }

func (h hanging) Poll(context.Context, time.Duration) Round {
	close(h.started)
	<-h.release
	return Round{Period: time.Hour}
}

func TestHungPollerHoldsUpNoOther(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s, hung := NewScheduler(ctx), hanging{make(chan struct{}), make(chan struct{})}
	defer close(hung.release)
	s.StartUnawaited(hung, Budget{})
	<-hung.started

	sound := &countdown{left: 3, cancel: cancel}
	s.Start(sound, Budget{})
	s.Wait()
	if sound.left != 0 || !sound.closed {
		t.Errorf("the other poller has ended as %+v", sound)
	}
}

func TestLimitWatch(t *testing.T) {
	var w LimitWatch
	for _, step := range []struct {
		why         string
		users       int
		used, limit int64
		due         bool
	}{
		{"no limit", 1, 950, 0, false},
		{"far from it", 1, 899, 1000, false},
		{"near it", 1, 900, 1000, true},
		{"hardly nearer", 1, 909, 1000, false},
		{"nearer", 1, 910, 1000, true},
		{"a new user", 2, 905, 1000, true},
		{"a user has left", 1, 905, 1000, false},
	} {
		w.CountUsers(step.users)
		if got := w.TakeDue(step.used, step.limit); got != step.due {
			t.Errorf("%s: due is %t", step.why, got)
		}
	}
}
