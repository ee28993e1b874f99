package analysis_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const never = 1 << 30

// A habit makes a block in some steps, and says in which it dies. A size of zero is none.
type habit func(step int) (size int64, dies int)

// A listing says what the tracer knows of the blocks of a pause.
type listing struct {
	// period is the steps from one list to the next, or zero if there are no lists.
	period int
	// infer returns the habit that a block of some habit is put down to, or -1.
	infer func(habit int) int
}

// listings are no lists at all, and lists with which lines are inferred rightly, not at all, and wrongly for the sixth habit.
func listings(random *rand.Rand) map[string]listing {
	period := 1 + random.IntN(20)
	return map[string]listing{
		"counters": {},
		"right":    {period, func(habit int) int { return habit }},
		"unlined":  {period, func(int) int { return -1 }},
		"mistaken": {period, func(habit int) int { return map[bool]int{true: 4, false: habit}[habit == 5] }},
	}
}

type madeBlock struct {
	size        int64
	habit, dies int
	// origin is the one that the record has the block under. lists counts the lists that have had it.
	origin record.Origin
	lists  int
}

// A pausingTracer records a job on a GPU.
type pausingTracer struct {
	listing
	blocks []madeBlock
	// inferred has the inferred stack of each habit.
	inferred map[int]*record.Stack
	inPause  bool
	// live is the job's level, and recorded the record's.
	live, recorded int64
	changes        record.ChangeSet
}

var unlined = record.Origin{Pool: jobtest.Pool}

func (tr *pausingTracer) move(b *madeBlock, to record.Origin) {
	if b.origin != to {
		tr.changes.Add(record.Change{Origin: b.origin, Bytes: -b.size, Blocks: -1}, record.Change{Origin: to, Bytes: b.size, Blocks: 1})
		b.origin = to
	}
}

// list drops the blocks that have died unseen, and gives lines to those that it is the second to have.
func (tr *pausingTracer) list(step int) {
	for i := range tr.blocks {
		b := &tr.blocks[i]
		switch b.lists++; {
		case tr.period == 0 || b.dies < step:
			tr.move(b, unlined)
		case b.origin == unlined && b.lists >= 2 && tr.inPause && tr.inferred[tr.infer(b.habit)] != nil:
			tr.move(b, record.Origin{Pool: jobtest.Pool, Stack: tr.inferred[tr.infer(b.habit)]})
		}
	}
	tr.blocks = slices.DeleteFunc(tr.blocks, func(b madeBlock) bool { return b.dies < step })
}

func (tr *pausingTracer) act(step, habit int, stack *record.Stack, size int64, dies int) {
	count := func(origin record.Origin, bytes, blocks int64) {
		if tr.live += bytes; !tr.inPause {
			tr.recorded += bytes
			tr.changes.Add(record.Change{Origin: origin, Bytes: bytes, Blocks: blocks})
		}
	}
	if tr.inferred[habit] == nil {
		marker := record.Frame{Function: &record.Function{Kind: record.Inference}}
		tr.inferred[habit] = &record.Stack{Frames: append([]record.Frame{marker}, stack.Frames...)}
	}
	if size > 0 {
		b := madeBlock{size: size, habit: habit, dies: dies, origin: record.Origin{Pool: jobtest.Pool, Stack: stack}}
		if count(b.origin, size, 1); tr.inPause {
			b.origin = unlined
		}
		tr.blocks = append(tr.blocks, b)
	}
	tr.blocks = slices.DeleteFunc(tr.blocks, func(b madeBlock) bool {
		dies := b.dies == step && b.habit == habit
		if dies {
			count(b.origin, -b.size, -1)
		}
		return dies && !tr.inPause
	})
}

func (tr *pausingTracer) flush(interval *record.Interval) {
	if tr.period > 0 || !tr.inPause {
		tr.changes.Add(record.Change{Origin: unlined, Bytes: tr.live - tr.recorded})
		tr.recorded = tr.live
	}
	interval.Usage, interval.Changes = []record.Usage{{Pool: jobtest.Pool, Peak: tr.recorded, Live: tr.recorded}}, tr.changes.Take()
}

// throughGaps diagnoses a job as the tracer would record it, if that paused in some steps.
func throughGaps(t *testing.T, lists listing, steps int, paused func(step int) bool, habits ...habit) *diagnose.Report {
	t.Helper()
	job, tr := jobtest.New(), &pausingTracer{listing: lists, inferred: make(map[int]*record.Stack)}
	job.Process.AllocatorRead = lists.period > 0
	job.Loop(steps, func(step int) {
		job.Call("load", 0, 0)
		first, turns := &job.Intervals[len(job.Intervals)-1], paused(step) != tr.inPause
		switch tr.inPause = paused(step); {
		case turns && tr.inPause:
			first.Probing.Detail = record.Move(record.Full, record.Paused)
		case turns:
			first.Probing.Detail = record.Move(record.Paused, record.Full)
		}
		if turns || tr.inPause && lists.period > 0 && step%lists.period == 0 {
			tr.list(step)
		}
		tr.flush(first)
		for i, h := range habits {
			job.Call(fmt.Sprint("habit", i), 0, 0)
			interval := &job.Intervals[len(job.Intervals)-1]
			size, dies := h(step)
			tr.act(step, i, interval.Stack, size, dies)
			tr.flush(interval)
		}
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.Analyze(job.Recording(), rules)
}

// windows has 20 steps in full, and then a few in each period.
func windows(random *rand.Rand) func(int) bool {
	period, length := 30+random.IntN(150), 5+random.IntN(8)
	return func(step int) bool { return step > 20 && step%period >= length }
}

// healthyHabits all leave blocks behind in every window.
func healthyHabits(random *rand.Rand) []habit {
	epoch, buffer, evaluation, scale := 40+random.IntN(200), 2+random.IntN(300), 20+random.IntN(100), int64(1)<<(10+random.IntN(12))
	return []habit{
		func(step int) (int64, int) { return scale, (step/epoch + 1) * epoch },
		func(step int) (int64, int) { return 3 * scale / 2, step + buffer },
		func(step int) (int64, int) { return (1 + random.Int64N(16)) * mib, step + 1 },
		func(step int) (int64, int) { return (1 + random.Int64N(4)) * mib, step + 2 },
		func(step int) (int64, int) {
			size, _ := when(step%evaluation == 0, 20*mib)
			return size, step + evaluation/2
		},
	}
}

func problems(r *diagnose.Report) (found []string) {
	for _, f := range r.Findings {
		if f.Severity == diagnose.Problem {
			found = append(found, fmt.Sprintf("%s of %d a step in %s (%s)", f.Kind, f.BytesPerStep, f.Phase, f.Confidence))
		}
	}
	return found
}

func TestGapsRaiseNoAlarm(t *testing.T) {
	for seed := range uint64(testenv.Repeats(histories / 25)) {
		random := rand.New(rand.NewPCG(seed, 8))
		steps := 2000 + random.IntN(500)
		for name, lists := range listings(random) {
			random := rand.New(rand.NewPCG(seed, 18))
			r := throughGaps(t, lists, steps, windows(random), healthyHabits(random)...)
			if p := r.Processes[0]; p.Timeline.Count != steps || p.Overhead.GapCount < 10 {
				t.Fatalf("%s, seed %d: %d of %d steps, and %d gaps", name, seed, p.Timeline.Count, steps, p.Overhead.GapCount)
			}
			if found := problems(r); found != nil {
				t.Errorf("%s, seed %d: %v", name, seed, found)
			}
		}
	}
}

func TestLeaksShowThroughGaps(t *testing.T) {
	for seed := range uint64(testenv.Repeats(histories / 25)) {
		random := rand.New(rand.NewPCG(seed, 9))
		const steps = 2400
		onset, size := int(seed%2)*(100+random.IntN(900)), (4+random.Int64N(28))*mib/4+mib/8
		leak := func(step int) (int64, int) {
			bytes, _ := when(step > onset, size)
			return bytes, never
		}
		for name, lists := range listings(random) {
			random := rand.New(rand.NewPCG(seed, 19))
			r := throughGaps(t, lists, steps, windows(random), append(healthyHabits(random), leak)...)
			if found := problems(r); len(found) != 1 {
				t.Errorf("%s, seed %d: want %d bytes a step from step %d, got %v", name, seed, size, onset, found)
				continue
			}
			f, want := r.Findings[0], size*int64(steps-onset)
			least, most := want*4/5, want
			if lists.period > 0 {
				// Lists give the total to within what the other habits hold.
				least, most = want-want/20, want+want/20
			}
			if f.Kind != diagnose.Leak || f.Phase != "habit5" || f.BytesPerStep != size || !f.Estimated || f.Bytes > most || f.Bytes < least {
				t.Errorf("%s, seed %d: want %d bytes a step and %d in all, got %d of %v", name, seed, size, want, f.Bytes, problems(r))
			}
		}
	}
}

// Both begin late in a pause, and their blocks from there have no line.
func TestLeaksThatBeginTogetherShareTheGap(t *testing.T) {
	const steps, onset = 240, 190
	leak := func(size int64) habit {
		return func(step int) (int64, int) {
			bytes, _ := when(step > onset, size)
			return bytes, never
		}
	}
	paused := func(step int) bool { return 20 < step && step <= 200 || step > 215 }
	r := throughGaps(t, listings(rand.New(rand.NewPCG(1, 11)))["unlined"], steps, paused, leak(32*mib), leak(16*mib))
	if len(problems(r)) != 2 {
		t.Fatalf("want two leaks, got %v", problems(r))
	}
	for _, f := range r.Findings[:2] {
		if got := f.Bytes / f.BytesPerStep; got < steps-onset-1 || got > steps-onset+1 {
			t.Errorf("the leak in %s has the bytes of %d steps, want %d", f.Phase, got, steps-onset)
		}
	}
}

func TestListsAloneShowALeak(t *testing.T) {
	const steps, onset, size = 400, 200, 8 * mib
	for until, want := range map[int]int{never: 1, 300: 0} {
		random := rand.New(rand.NewPCG(1, 11))
		r := throughGaps(t, listings(random)["right"], steps+200, func(step int) bool { return step > 20 }, func(step int) (int64, int) {
			bytes, _ := when(onset < step && step < until, size)
			return bytes, never
		})
		if found := problems(r); len(found) != want {
			t.Fatalf("growth until step %d is taken for %v", until, found)
		}
		f := r.Findings[0]
		if want == 0 && f.Kind != diagnose.Bounded || want == 1 && (f.BytesPerStep != size || f.Period != 0 || !f.Stack.Inferred() || f.Phase != "habit0") {
			t.Errorf("growth until step %d is taken for %+v", until, f)
		}
	}
}

func TestJumpsThatWindowsMeet(t *testing.T) {
	const period = 300
	random := rand.New(rand.NewPCG(1, 10))
	routine := windows(random)
	paused := func(step int) bool {
		// The first two set the period, and the fifth is missed.
		return routine(step) && (step < 2*period+10 || (step+4)%period > 6) || (step+4)/period == 5 && step < 5*period+10
	}
	for name, lists := range listings(random) {
		r := throughGaps(t, lists, 8*period+50, paused, func(step int) (int64, int) {
			size, _ := when(step%period == 0, 60*mib)
			return size, never
		})
		if len(r.Findings) != 1 || r.Findings[0].Period != period || r.Findings[0].Phase != "habit0" {
			t.Errorf("%s: findings are %+v", name, r.Findings)
		}
	}
}

// A governor that is in debt can afford no window for a jump.
func TestJumpsThatWindowsMiss(t *testing.T) {
	const period, seen = 120, 6
	paused := func(step int) bool {
		if step > seen*period+10 {
			return step%(4*period) < period/2 || step%(4*period) > period/2+12
		}
		return step > 20 && (step+8)%period > 16
	}
	for until, want := range map[int]int{never: 1, seen * period: 0} {
		for name, lists := range listings(rand.New(rand.NewPCG(1, 12))) {
			r := throughGaps(t, lists, 16*period+period/2+10, paused, func(step int) (int64, int) {
				size, _ := when(step%period == 0 && step <= until, 60*mib)
				return size, never
			})
			if found := problems(r); len(found) != want {
				t.Errorf("%s: jumps until step %d are taken for %v", name, until, found)
			}
		}
	}
}

func TestFailureInAPauseBlamesNothing(t *testing.T) {
	g := newSharedGPU(2)
	for _, job := range []*jobtest.Job{g.trainer, g.engine} {
		job.Snapshots[0].Detail = record.Paused
	}
	r := g.report(t)
	if len(r.Findings) != 1 || r.Findings[0].Kind != diagnose.OutOfMemory || !strings.Contains(worded(t, r)[0].Advice, "--max-overhead 100%") {
		t.Errorf("findings are %+v", r.Findings)
	}
}
