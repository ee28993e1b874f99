package analysis_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// A sight is how the tracer sees the memory of a line on the host.
type sight int

const (
	// Mapped blocks are all seen, and small ones only in a window of samples.
	mappedBlocks sight = iota
	smallBlocks
	// A backlog frees four older blocks for every five that it makes.
	backlog
	// Pages of a large mapping are seen only as they are touched, or not at all.
	touchedPages
	unseenPages
	sights
	// A pool's mappings are seen, and are a third larger than the part that is written.
	mappedAhead
)

// A hostLine leaks so much a step.
type hostLine struct {
	sight
	perStep int64
}

// A hostJob has lines that leak after a step, beside resident memory that does not.
type hostJob struct {
	steps, onset int
	lines        []hostLine
	// healthy is the other resident memory after a step.
	healthy func(step int) int64
	// scanEvery is the steps between two RSS scans. malloc is sampled in the 20 steps from window on, unless that is zero.
	scanEvery, window int
	// keptInScans is by how much the scans show glibc's free pages to grow a step. They are a part of healthy.
	keptInScans int64
	// slack is what an allocator other than glibc's takes a step beside the lines' blocks. Its scans show no free pages.
	slack int64
}

func (j *hostJob) perStep() (bytes int64) {
	for _, l := range j.lines {
		bytes += l.perStep
	}
	return bytes
}

// diagnose records the job as the tracer would.
func (j *hostJob) diagnose(t *testing.T, random *rand.Rand) *diagnose.Report {
	const samplePeriod, touchPeriod, windowSteps = 4 << 10, 512 << 10, 20
	job, ledger := jobtest.New(), make(record.Amounts)
	var mapped int64
	job.Loop(j.steps, func(step int) {
		sampling := j.window > 0 && j.window <= step && step < j.window+windowSteps
		for i, l := range j.lines {
			job.Call(fmt.Sprint("line", i), 0, 0)
			if step <= j.onset {
				continue
			}
			last := &job.Intervals[len(job.Intervals)-1]
			change := func(pool record.Pool, bytes, period int64) {
				// A sampler's count is as good as Poisson's.
				n := float64(bytes) / float64(period)
				if n = math.Round(n + random.NormFloat64()*math.Sqrt(n)); period == bytes {
					n = 1
				}
				last.Changes = []record.Change{{Origin: record.Origin{Pool: pool, Stack: last.Stack}, Bytes: int64(max(n, 0)) * period, Blocks: int64(max(n, 0))}}
			}
			line := record.Heap
			switch {
			case l.sight == mappedBlocks:
				mapped += l.perStep
				change(record.Heap.OnHost(), l.perStep, l.perStep)
			case l.sight == smallBlocks && sampling:
				change(record.HeapSample.OnHost(), l.perStep, samplePeriod)
			case l.sight == backlog && sampling:
				change(record.HeapSample.OnHost(), 5*l.perStep, samplePeriod)
			case l.sight == touchedPages:
				line = record.Mmap
				change(record.Touched.OnHost(), l.perStep, touchPeriod)
			case l.sight == mappedAhead:
				line = record.Mmap
				change(record.Mmap.OnHost(), l.perStep*4/3, l.perStep*4/3)
			case l.sight == unseenPages:
				line = record.Mmap
			}
			ledger[string(line)] += l.perStep
		}

		job.Call("work", 0, 0)
		if j.slack > 0 {
			last := &job.Intervals[len(job.Intervals)-1]
			last.Changes = []record.Change{{Origin: record.Origin{Pool: record.Touched.OnHost(), Stack: last.Stack}, Bytes: j.slack, Blocks: j.slack / touchPeriod}}
			ledger[string(record.Heap)] += j.slack
		}
		job.Call("log", 0, 0)
		last, other := &job.Intervals[len(job.Intervals)-1], j.healthy(step)
		resident := ledger[string(record.Heap)] + ledger[string(record.Mmap)] + other
		last.Usage = []record.Usage{{Pool: record.ResidentAnon.OnHost(), Peak: resident, Live: resident}}
		if step == j.window-1 {
			last.Probing.HeapPeriod = record.Move[int64](0, samplePeriod)
		} else if j.window > 0 && step == j.window+windowSteps {
			last.Probing.HeapPeriod = record.Move[int64](samplePeriod, 0)
		}
		if step%j.scanEvery == 0 {
			kept := 1 + j.keptInScans*int64(step)
			if j.keptInScans > 0 {
				other = j.healthy(0)
			}
			if j.slack > 0 {
				kept = 0
			}
			job.Readings = append(job.Readings, record.Reading{
				Time: last.Start, Scope: record.HostScope, Device: record.NoDevice, Total: resident,
				Lines:   record.Amounts{string(record.Heap): ledger[string(record.Heap)], string(record.Mmap): ledger[string(record.Mmap)], string(record.CPUTensor): other, record.HeapKept: kept},
				Figures: record.Amounts{record.MappedBlocks: mapped, record.Anonymous: resident},
			})
		}
	})
	return analysis.Analyze(job.Recording(), defaultRules(t))
}

// healthyResident returns one of the ways in which the resident memory of a healthy job moves, by about a size.
func healthyResident(g generator, size int64) (name string, level func(step int) int64) {
	period, at := g.between(3, g.steps/3), g.between(2, g.steps)
	noise := func() int64 { return gib + g.Int64N(size/8) }
	switch scale := float64(size); g.IntN(6) {
	case 0:
		return "noise", func(int) int64 { return gib + g.Int64N(size) }
	case 1:
		return "sawtooth", func(step int) int64 { return noise() + size*int64(step%period)/int64(period) }
	case 2:
		return "one rise", func(step int) int64 { return noise() + size*int64(min(step/at, 1)) }
	case 3:
		return "warm-up", func(step int) int64 { return noise() + int64(scale*(1-math.Exp(-4*float64(step)/float64(period)))) }
	case 4:
		return "spikes", func(step int) int64 { return noise() + 4*size*int64(1-min(step%(period+8), 1)) }
	}
	return "a buffer that fills", func(step int) int64 { return noise() + size*int64(min(step, period))/int64(period) }
}

func newHostJob(seed uint64) (generator, *hostJob) {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 21))}
	g.steps = g.between(400, 1500)
	return g, &hostJob{steps: g.steps, scanEvery: g.between(2, 20)}
}

func TestLevelTotalsRaiseNoAlarm(t *testing.T) {
	for seed := range uint64(testenv.Repeats(histories / 2)) {
		g, job := newHostJob(seed)
		var name string
		name, job.healthy = healthyResident(g, g.size(24, 32))
		if r := job.diagnose(t, g.Rand); r.HasProblem() || r.Processes[0].RisesSteadily() {
			t.Errorf("seed %d, %s: %v, %+v", seed, name, problems(r), r.Processes[0].Doubts)
		}
	}
}

// sumOfRates fails the test unless a report has a problem, and its findings add up to a rate.
func sumOfRates(t *testing.T, name string, r *diagnose.Report, want int64) {
	t.Helper()
	var sum int64
	for _, f := range r.Findings {
		sum += f.BytesPerStep
	}
	// Above the truth, only the noise of the total is allowed for.
	if ratio := float64(sum) / float64(want); !r.HasProblem() || ratio < 0.85 || ratio > 1.1 {
		t.Errorf("%s: the findings come to %.2f of %d bytes a step: %v", name, ratio, want, problems(r))
	}
}

func TestFindingsAddUpOnTheHost(t *testing.T) {
	for seed := range uint64(testenv.Repeats(histories / 5)) {
		g, job := newHostJob(seed)
		job.onset = g.IntN(2) * g.between(2, 2*g.steps/3)
		job.window = g.IntN(2) * g.between(job.onset+10, job.steps-30)
		lines := []int{1, 3, 20}[g.IntN(3)]
		for range lines {
			job.lines = append(job.lines, hostLine{sight(g.IntN(int(sights))), g.size(20, 23) / int64(lines)})
		}
		var name string
		name, job.healthy = healthyResident(g, job.perStep()*int64(job.steps-job.onset)/40)
		sumOfRates(t, fmt.Sprintf("seed %d, beside %s", seed, name), job.diagnose(t, g.Rand), job.perStep())
	}
}

func TestFindingsAddUpThroughGaps(t *testing.T) {
	for seed := range uint64(testenv.Repeats(histories / 100)) {
		for name, lists := range listings(rand.New(rand.NewPCG(seed, 22))) {
			random := rand.New(rand.NewPCG(seed, 23))
			habits, onset, want := healthyHabits(random), int(seed%2)*(100+random.IntN(500)), int64(0)
			for range 1 + random.IntN(12) {
				// A rare leak is seldom in a window.
				every, size := []int{1, 1, 37}[random.IntN(3)], (1+random.Int64N(8))*mib
				want += size
				habits = append(habits, func(step int) (int64, int) {
					bytes, _ := when(step > onset && step%every == 0, size*int64(every))
					return bytes, never
				})
			}
			sumOfRates(t, fmt.Sprintf("%s, seed %d", name, seed), throughGaps(t, lists, 1600, windows(random), habits...), want)
		}
	}
}

func TestOneCauseIsOneFinding(t *testing.T) {
	const each = 64 << 10
	for name, c := range map[string]struct {
		lines []hostLine
		layer record.Layer
		phase string
	}{
		"many small lines":   {slices.Repeat([]hostLine{{smallBlocks, each}}, 16), record.Heap, ""},
		"a backlog":          {[]hostLine{{backlog, 16 * each}}, record.Heap, "line0"},
		"pages of a mapping": {[]hostLine{{touchedPages, 16 * each}}, record.Mmap, "line0"},
		"a pool":             {[]hostLine{{mappedAhead, 16 * each}}, record.Mmap, "line0"},
	} {
		job := hostJob{steps: 400, lines: c.lines, healthy: func(int) int64 { return gib }, scanEvery: 5, window: 50}
		r := job.diagnose(t, rand.New(rand.NewPCG(1, 2)))
		sumOfRates(t, name, r, 16*each)
		if f := r.Findings[0]; len(r.Findings) != 1 || f.Kind != diagnose.Leak || f.Pool.Layer != c.layer || c.phase != "" && f.Phase != c.phase || f.Period != 0 {
			t.Errorf("%s: the findings are %+v", name, r.Findings)
		}
	}
}

// A few scans can show the free pages that a leak pins to grow more slowly than they do.
func TestFreePagesAreNotAddedToTheLeak(t *testing.T) {
	const leaked, kept = mib, 2 * mib
	job := hostJob{
		steps: 200, lines: []hostLine{{smallBlocks, leaked}}, scanEvery: 20, window: 25, keptInScans: kept * 2 / 3,
		healthy: func(step int) int64 { return gib + kept*int64(step) },
	}
	r := job.diagnose(t, rand.New(rand.NewPCG(1, 2)))
	sumOfRates(t, "a leak and its free pages", r, leaked+kept)
	if f := r.Findings[0]; f.Kind != diagnose.Leak || math.Abs(float64(f.BytesPerStep)/leaked-1) > 0.15 {
		t.Errorf("the findings are %+v", r.Findings)
	}
}

// Whichever total grows the most evenly, the line that first touches an allocator's slack is innocent.
func TestSlackOfAnotherAllocatorIsNoLeak(t *testing.T) {
	for name, healthy := range map[string]func(int) int64{
		"anonymous memory":  func(int) int64 { return gib },
		"the heap's blocks": func(step int) int64 { return gib - 3*mib*int64(step) },
	} {
		job := hostJob{steps: 400, lines: []hostLine{{smallBlocks, mib}}, scanEvery: 20, window: 25, slack: 3 * mib, healthy: healthy}
		r := job.diagnose(t, rand.New(rand.NewPCG(1, 2)))
		if len(r.Findings) != 2 || r.Findings[0].Site.Function.Name != "line0" || r.Findings[1].Severity != diagnose.Note {
			t.Errorf("by %s, the findings are\n%s", name, render(t, r))
		}
	}
}

// An actor's requests come at their own pace, however fast the loop that waits for them turns.
func TestUnevenLeakLeavesNoRemainder(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 3))
		slowUntil, next := 600+random.IntN(600), 400
		r := analyze(t, 1600, func(step int) (int64, int64) {
			if step < next {
				return 0, 0
			}
			if next += 6 + random.IntN(6); step < slowUntil {
				next += 12
			}
			return 28 * mib, 1
		})
		if len(r.Findings) != 1 {
			t.Errorf("seed %d: the findings are %s", seed, verdicts(r))
		}
	}
}

// Too little for a finding is no clean bill either.
func TestSmallSteadyGrowthIsADoubt(t *testing.T) {
	job := hostJob{steps: 200, lines: []hostLine{{unseenPages, 100 << 10}}, healthy: func(int) int64 { return gib }, scanEvery: 5}
	if r := job.diagnose(t, nil); r.HasProblem() || !r.Processes[0].RisesSteadily() {
		t.Errorf("the findings are %v, and the doubts %+v", problems(r), r.Processes[0].Doubts)
	}
}

func TestSlowGrowthIsANote(t *testing.T) {
	// The room lasts for a month at 62 bytes a step.
	for perStep, want := range map[int64]string{50: "leak note 4007", 80: "leak problem 4007"} {
		r := analyze(t, 200, steadily(perStep), func(job *jobtest.Job) {
			job.Readings = []record.Reading{
				{Time: endOf(job, 1), Scope: record.GPUScope, Subject: "GPU-1"},
				{Time: endOf(job, 200), Scope: record.DeviceScope, Subject: "GPU-1", Device: record.NoDevice, Total: 500e6, Figures: record.Amounts{record.Limit: 8500e6}},
			}
		})
		if got := verdicts(r); got != want {
			t.Errorf("%d bytes a step are %q, want %q", perStep, got, want)
		}
	}
}

// After compiling, say, the heap has many free pages. A leak that fills them is no slower for that.
func TestLeakThatFillsFreePagesKeepsItsPace(t *testing.T) {
	const steps, perStep, creep = 200, mib, 512
	pool := record.CPUTensor.OnHost()
	for _, creepsIn := range []string{"small blocks", "resident memory"} {
		r := analyze(t, steps, steadily(perStep), func(job *jobtest.Job) {
			job.Process.Coverage = map[record.Layer]record.Coverage{pool.Layer: record.Exact}
			for i := range job.Intervals {
				in, resident := &job.Intervals[i], int64(gib)
				if creepsIn == "resident memory" {
					resident += int64(i) * creep
				}
				for j := range in.Changes {
					in.Changes[j].Pool = pool
				}
				for j := range in.Usage {
					in.Usage[j].Pool = pool
				}
				in.Usage = append(in.Usage, record.Usage{Pool: record.ResidentAnon.OnHost(), Peak: resident, Live: resident})
			}
			for step := int64(5); step <= steps; step += 5 {
				job.Readings = append(job.Readings, record.Reading{
					Time: endOf(job, int(step)), Scope: record.HostScope, Device: record.NoDevice, Total: gib,
					Lines: record.Amounts{string(pool.Layer): step * perStep, string(record.Heap): 100*mib + step*creep, record.HeapKept: (steps + 1 - step) * perStep},
				})
			}
		})
		if len(r.Findings) != 1 {
			t.Fatalf("with growth in %s, the findings are %q", creepsIn, verdicts(r))
		}
		if got, want := r.Findings[0].BytesPerSecond, perStep/(2*jobtest.Pause).Seconds(); math.Abs(got-want) > want/10 {
			t.Errorf("with growth in %s, the leak is of %.0f bytes a second, want %.0f", creepsIn, got, want)
		}
	}
}
