// Package gpu reads the totals of GPUs from NVML, and matches them with what traced processes have allocated.
package gpu

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/nvml"
	"github.com/memphase/memphase/tracer/internal/poll"
)

// Budget is that of NVML's answers.
var Budget = poll.Budget{First: period / 4, Rest: 20}

const (
	period = 200 * time.Millisecond
	// recheckPeriod is the period while an answer is in doubt.
	recheckPeriod = 25 * time.Millisecond
	// tries is how often NVML is asked in one round, if a process allocates meanwhile.
	tries = 3
)

// A Poller asks NVML for as long as some process needs it. It is a [poll.Poller].
type Poller struct {
	Loop   poll.Loop[*Process]
	Kernel *kernel.Kernel
	// Detached reports whether the records have been ended. It is called with the lock.
	Detached func() bool
	// OnNearLimit is called, with the lock, when who holds what on a GPU is worth a snapshot.
	OnNearLimit func(s *record.PressureEvent, tenants []Tenant)

	// client belongs to the goroutine that polls.
	client nvmlClient

	// The lock guards the rest, which a failure needs too. gpus is NVML's last answer.
	gpus   []nvml.GPU
	byUUID map[string]*device
}

// A device is what is remembered of one GPU.
type device struct {
	// reading is from NVML's last answer.
	reading record.Reading
	limit   poll.LimitWatch
}

// Poll implements [poll.Poller].
func (r *Poller) Poll(ctx context.Context, rested time.Duration) poll.Round {
	users := r.lockedUsers(ctx)
	refreshNumberings(r.Loop.Lock, users, readNumbering)
	if !r.needsNVML(users) {
		r.Close()
		return poll.Round{Period: min(rested, period)}
	}
	round, err := r.ask(ctx)
	r.noteError(users, err)
	return round
}

// ask opens NVML if need be, and records its answer.
func (r *Poller) ask(ctx context.Context) (poll.Round, error) {
	if err := r.client.open(); err != nil {
		return poll.Round{Period: period}, err
	}
	round, err := r.read(ctx)
	if err != nil {
		// A driver that has been reloaded answers only a new client.
		r.Close()
		r.client.fail(err)
		return round, err
	}
	r.client.backoff = 0
	return round, nil
}

// Close closes NVML, if it is open. It also forgets NVML's answers, for the GPUs may be others by the next open.
func (r *Poller) Close() {
	if r.client.library == nil {
		return
	}
	err := r.client.library.Close() // Nothing else can release it.
	slog.Debug("NVML closed", "error", err)
	r.client.library = nil
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	r.gpus, r.byUUID = nil, nil
}

// lockedUsers is users for a caller without the lock. There are none once the tracer is closing.
func (r *Poller) lockedUsers(ctx context.Context) []user {
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	if ctx.Err() != nil {
		return nil
	}
	return r.users()
}

// users returns the running processes that have loaded CUDA. It needs the lock.
func (r *Poller) users() (users []user) {
	for _, p := range r.Loop.Processes() {
		if p.Ended() || !p.HasDriver() {
			continue
		}
		var state bpf.KernelProcess
		_ = r.Kernel.Processes.Lookup(uint32(p.PID), &state) // One that has just ended is on no GPU.
		u := user{Process: p, hostPID: int(state.HostPid)}
		traced, settled := p.Table.OnDevice()
		if settled {
			u.traced = traced
		}
		u.activity = activity{loaded: true, devices: len(traced), failures: p.Failures()}
		for _, context := range state.Contexts {
			if context != 0 {
				u.activity.contexts++
			}
		}
		users = append(users, u)
	}
	return users
}

// needsNVML reports whether NVML should be open.
func (r *Poller) needsNVML(users []user) bool {
	// A tracer that is there for one job has NVML's answer ready, in case that job's very
	// first request fails. One that watches a machine outlives its jobs, and sees idle processes.
	var watchesMachine bool
	_ = r.Kernel.AnnounceNewProcesses.Get(&watchesMachine) // It fails once the tracer is closed.
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	if slices.ContainsFunc(users, user.holdsGPU) || !watchesMachine && len(users) > 0 {
		r.client.usedAt = time.Now()
	}
	return time.Since(r.client.usedAt) < nvmlLinger || slices.ContainsFunc(users, user.mayHoldGPU)
}

// noteError has each user say why the GPUs have no totals, or no longer say so if err is nil.
func (r *Poller) noteError(users []user, err error) {
	var note string
	if err != nil {
		note = fmt.Sprint("no totals of the GPUs: ", err)
	}
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	for _, u := range users {
		if stale := u.note; stale != note {
			u.Notes = slices.DeleteFunc(u.Notes, func(n string) bool { return n == stale })
			u.note = note
		}
		if note != "" {
			u.Note("%s", note)
		}
	}
}

// read brackets NVML's answer with two looks at the allocation tables, so that the
// gap between NVML and a table is not just a call that was under way.
func (r *Poller) read(ctx context.Context) (poll.Round, error) {
	round := poll.Round{Period: period}
	var gpus []nvml.GPU
	var before, after []user
	for range tries {
		r.Loop.CatchUp()
		before = r.lockedUsers(ctx)
		start := time.Now()
		var err error
		gpus, err = r.client.library.Read()
		round.Work = time.Since(start)
		if err != nil {
			return round, err
		}
		r.Loop.CatchUp()
		after = r.lockedUsers(ctx)
		if slices.EqualFunc(before, after, unchanged) {
			break
		}
	}
	refreshNumberings(r.Loop.Lock, after, readNumbering)

	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	if inDoubt := recordAnswer(r.Loop.Clock.Now(), gpus, before, after); inDoubt {
		round.Period = recheckPeriod
	}
	if after != nil && !r.Detached() {
		r.remember(gpus, after)
	}
	return round, nil
}

func unchanged(a, b user) bool { return a.Process == b.Process && maps.Equal(a.traced, b.traced) }

// recordAnswer gives readings to the users, which are as they were before and after NVML's answer.
func recordAnswer(now time.Time, gpus []nvml.GPU, before, after []user) (inDoubt bool) {
	for _, u := range before {
		u.answered = u.activity
		u.listed = slices.ContainsFunc(gpus, func(gpu nvml.GPU) bool { _, ok := u.listedOn(&gpu); return ok })
	}
	for _, u := range after {
		steady := slices.ContainsFunc(before, func(b user) bool { return unchanged(b, u) })
		if steady {
			u.boundPools(gpus)
		}
		// A process that never holds still must get a first reading too.
		usable := u.traced != nil && (steady || !u.gaps.known)
		if usable {
			usable = u.gaps.accepts(u.totals(gpus))
			inDoubt = inDoubt || !usable
		}
		for _, on := range u.locate(gpus) {
			if usable {
				u.addReading(now, u.reading(on))
			}
			if on.gpu != nil {
				u.addReading(now, deviceReading(on.gpu, after))
			}
		}
	}
	return inDoubt
}

// remember keeps NVML's answer for the next failure, and has a snapshot taken of each GPU that is near its limit.
func (r *Poller) remember(gpus []nvml.GPU, users []user) {
	r.gpus = gpus
	if r.byUUID == nil {
		r.byUUID = make(map[string]*device)
	}
	for i := range gpus {
		gpu := &gpus[i]
		d := cmp.Or(r.byUUID[gpu.UUID], new(device))
		r.byUUID[gpu.UUID] = d
		d.reading = deviceReading(gpu, users)
		d.limit.CountUsers(placedOn(gpu, users))
		if gpu.Used != nvml.Unknown && d.limit.TakeDue(gpu.Used, gpu.Total-max(0, gpu.Reserved)) {
			s := &record.PressureEvent{Scope: record.DeviceScope}
			r.OnNearLimit(s, r.apportion(s, gpu, r.users()))
		}
	}
}
