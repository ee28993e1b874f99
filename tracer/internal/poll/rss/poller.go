// Package rss scans the resident memory of processes, and says which layer each page is in.
package rss

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/cgroup"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/resident"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A scan reads a process's page tables and heap, which takes time in proportion to its memory, and briefly holds its mmap lock.
var (
	// Budget keeps a large process from spending all the credit of the next two at once.
	Budget = poll.Budget{First: checkPeriod, Rest: 3}
	// roundBudget is for the rounds of all processes. They can be minutes apart in a large job, so a process
	// that has grown much is scanned in between, out of growthBudget.
	roundBudget  = poll.Budget{SustainedRest: 50, Credit: 3 * time.Second}
	growthBudget = poll.Budget{SustainedRest: 100, Credit: 2 * time.Second}
)

const (
	// The period of a process's scans is its age over ageDivisor, as what is recorded adds up, within these bounds.
	minPeriod, maxPeriod, ageDivisor = 400 * time.Millisecond, 10 * time.Second, 200
	// checkPeriod is how often the poller looks for processes that are due.
	checkPeriod = minPeriod / 4
	// Most of the programs that scripts run are gone before minAge.
	minAge = minPeriod / 2
	// A fork that begins in a pause is of a job with no time to spare, and most often a loader's worker, for one epoch.
	minAgeInPause = 2 * time.Second
	// A scan all but stops a process that maps memory all the time, as each of its calls waits for the mmap lock.
	// So its rounds are this many times their work apart.
	mapperRest = 100
	// Patience is how long one scan may keep the others waiting.
	Patience = 5 * time.Second
	// lightFactor stretches the period of a process that has no probes. There can be hundreds, so a round has only lightAtOnce.
	lightFactor, lightAtOnce = 10, 4
)

// An account says when a budget allows the next scan.
type account struct {
	pace    poll.Pace
	opensAt time.Time
}

func newAccount(b poll.Budget) account { return account{pace: poll.Pace{Budget: b}} }

func (a *account) isOpen(now time.Time) bool { return !now.Before(a.opensAt) }

func (a *account) spend(work time.Duration) {
	now := time.Now()
	a.opensAt = now.Add(a.pace.Wait(poll.Round{Work: work}, now))
}

// A Poller scans the processes that are due. It is a [poll.Poller].
type Poller struct {
	loop           poll.Loop[*Process]
	afterRound     func(scanned []*Process)
	meter          poll.ThreadMeter
	rounds, growth account
	// roundWork is the work of the last round that had a process with probes.
	roundWork time.Duration
}

// NewPoller returns a poller. afterRound gets the processes with probes that a round has scanned, which are all
// that are traced of their cgroups. It is called without the lock, and its time counts against the budget.
func NewPoller(loop poll.Loop[*Process], afterRound func(scanned []*Process)) *Poller {
	return &Poller{loop: loop, afterRound: afterRound, rounds: newAccount(roundBudget), growth: newAccount(growthBudget)}
}

// Poll implements [poll.Poller].
func (r *Poller) Poll(ctx context.Context, _ time.Duration) poll.Round {
	var work time.Duration
	switch now := time.Now(); {
	case r.rounds.isOpen(now):
		probed, light := r.due()
		r.scanEach(ctx, light)
		if probed = r.scanEach(ctx, probed); ctx.Err() == nil {
			r.meter.Measure(func() { r.afterRound(probed) })
		}
		work = r.meter.Take()
		r.rounds.spend(work)
		if len(probed) > 0 {
			r.roundWork = work
		}
	case r.growth.isOpen(now):
		r.scanEach(ctx, r.grown())
		work = r.meter.Take()
		r.growth.spend(work)
	}
	return poll.Round{Work: work, Period: checkPeriod}
}

// scanEach returns the processes whose scans have ended.
func (r *Poller) scanEach(ctx context.Context, processes []*Process) (scanned []*Process) {
	for _, p := range processes {
		if ctx.Err() != nil {
			break
		}
		// A scan that takes too long goes on beside the others' turns.
		if done := tracee.Scans.Run(p.PID, Patience, func() { r.meter.Measure(func() { r.scan(p) }) }); done {
			scanned = append(scanned, p)
		} else {
			slog.Debug("an RSS scan is overdue", "pid", p.PID)
		}
	}
	return scanned
}

// grown returns, of the processes that have grown much since their last scan, the one that has waited longest.
func (r *Poller) grown() []*Process {
	r.loop.Lock.Lock()
	defer r.loop.Lock.Unlock()
	now := r.loop.Clock.Now()
	grown := slices.DeleteFunc(r.loop.Processes(), func(p *Process) bool {
		p.calm.addLevel(now, p.kernelLevel())
		return !p.isReadable() || p.Light || p.MapsOften || now.Sub(p.Last.Time) < minPeriod || !p.calm.outgrewScan()
	})
	slices.SortStableFunc(grown, leastLatelyScanned)
	return grown[:min(len(grown), 1)]
}

func leastLatelyScanned(a, b *Process) int { return a.Last.Time.Compare(b.Last.Time) }

// due returns all of a cgroup's processes with probes if any is due, so that their sums
// are of one time, and a few of the light processes that are due.
func (r *Poller) due() (probed, light []*Process) {
	r.loop.Lock.Lock()
	defer r.loop.Lock.Unlock()
	now := r.loop.Clock.Now()
	dueGroups, allDue := make(map[cgroup.Group]bool), false
	var resting []*Process
	for _, p := range r.loop.Processes() {
		age, rested := now.Sub(p.Start), now.Sub(p.Last.Time)
		if !p.isReadable() || !p.Late && age < p.firstScan() {
			continue
		}
		if p.MapsOften && rested < mapperRest*r.roundWork {
			resting = append(resting, p)
			continue
		}
		period := p.period(now, r.roundWork)
		if p.Light {
			if rested >= lightFactor*period && (p.Late || age > lightFactor*minPeriod) {
				light = append(light, p)
			}
			continue
		}
		probed = append(probed, p)
		switch {
		case rested < period:
		case p.Cgroup != nil:
			dueGroups[*p.Cgroup] = true
		default:
			allDue = true
		}
	}
	if !allDue {
		probed = slices.DeleteFunc(probed, func(p *Process) bool { return p.Cgroup == nil || !dueGroups[*p.Cgroup] })
	}
	probed = slices.DeleteFunc(probed, func(p *Process) bool { return slices.ContainsFunc(resting, p.countsWith) })
	slices.SortStableFunc(light, leastLatelyScanned)
	return probed, light[:min(len(light), lightAtOnce)]
}

func (r *Poller) scan(p *Process) {
	var found *scan
	target, err := resident.Open(p.PID)
	if err == nil {
		defer target.Close()
		found, err = confirmed(p.unexplained, func() (*scan, error) { return r.scanOnce(p, target) })
	}
	var collector record.Collector
	if err == nil {
		collector = r.readCollector(p)
	}
	shmUsed, shmLimit := shm.Usage(p.PID)

	r.loop.Lock.Lock()
	defer r.loop.Lock.Unlock()
	switch {
	case p.Ended() || tracee.Gone(err) || errors.Is(err, resident.ErrGone):
		p.Last.Time = r.loop.Clock.Now()
		return
	case err != nil:
		p.Excluded = true
		p.Note("resident memory cannot be read: %v", err)
		return
	}
	p.remember(found, r.loop.Clock.Wall(found.at))
	reading := hostReading(found.Scan)
	reading.Time = p.Last.Time
	reading.Figures[record.MappedBytes], reading.Figures[record.MappedBlocks] = found.mapped, found.mappedBlocks
	reading.Collector, reading.Pause = collector, p.Tensors.PauseState()
	if shmLimit > 0 && p.Intervals.Saw(record.Shm) {
		reading.Figures[record.ShmUsed], reading.Figures[record.ShmLimit] = shmUsed, shmLimit
	}
	p.Readings = append(p.Readings, reading)
	p.Tensors.Update(found.TensorList, found.at)
	p.Shared.Observe(p.Last.Files, found.at)
}

func (r *Poller) scanOnce(p *Process, target *resident.Process) (*scan, error) {
	var s scan
	var err error
	s.Scan, err = target.Scan(func() resident.Known {
		s.at = kernel.Now()
		known := resident.Known{Tensors: r.knownTensors(p), Forked: p.Forked}
		r.loop.CatchUp()
		r.loop.Lock.Lock()
		defer r.loop.Lock.Unlock()
		known.Regions, known.Blocks = p.regions()
		known.ForeignAllocator = p.Heap.HasOwnAllocator()
		s.mapped = p.Table.Level(record.Pool{Layer: record.Mmap, Device: record.NoDevice})
		s.mappedBlocks = p.Table.Level(record.Pool{Layer: record.Heap, Device: record.NoDevice})
		return known
	})
	return &s, err
}

// knownTensors returns none in a pause, in which their frees are not seen.
func (r *Poller) knownTensors(p *Process) []resident.Range {
	r.loop.Lock.Lock()
	watched := p.Tensors.Loaded() && p.Tensors.PauseState() != record.InPause
	r.loop.Lock.Unlock()
	if !watched {
		return nil
	}
	return p.Tensors.Known()
}
