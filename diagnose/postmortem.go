package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Postmortem says who held what at the instant of a failure.
type Postmortem struct {
	record.Shortage
	// Missing is by how much the allocation fell short, or zero if that is not known.
	Missing int64
	// Recovered is set if the process went on with its work.
	Recovered bool
	// Innocent is set if only other processes' findings explain the failure.
	Innocent bool
	// InPause is set if the process's tensors were not being watched.
	InPause bool
	// Stakes have the largest first.
	Stakes []Stake
}

// A Stake is some of the memory that was in use at a failure.
type Stake struct {
	Failure time.Time
	// User is a process, as [record.ProcessLine] names it, or another line of a ledger.
	User string
	// Layer is empty for what is in none. Site has a nil Function if the birth was not seen.
	Layer record.Layer
	Phase string
	Site  record.Frame
	// Before is what there was when the process's step before ended, or record.Unknown.
	Bytes, Before int64
}

// findFailures has the process's latest at each limit.
func (q *inquiry) findFailures() {
	seen := make(map[record.Pool]bool)
	for i, s := range slices.Backward(q.Snapshots) {
		if s.Occasion == record.AtFailure && s.Shortage != nil && s.Shortage.PID == q.PID && !seen[s.Pool] {
			seen[s.Pool] = true
			q.add(q.failure(&q.Snapshots[i]))
		}
	}
}

// workedSince reports whether the process is known to have made tensors some time after a failure.
func (q *inquiry) workedSince(at time.Time) bool {
	return slices.ContainsFunc(q.Snapshots, func(s record.Snapshot) bool {
		return slices.ContainsFunc(s.Stocks, func(k record.Stock) bool { return k.Pool.Layer.IsTensors() && k.Latest.After(at) })
	})
}

func (q *inquiry) failure(s *record.Snapshot) Finding {
	// Until then, it is open whether an error will be caught.
	const suspense = 2 * time.Second
	short, t := s.Shortage, q.Timeline
	f := q.noteAt(OutOfMemory, s.Pool, s.Stack)
	if f.Pool.Layer.IsView() || f.Pool.Layer == record.Mmap {
		f.Pool.Layer = largestOnHost(s)
	}
	f.Bytes, f.FirstStep, f.Failure, f.Confidence = short.Wanted, t.StepAt(s.Time), s.Time, High
	m := &Postmortem{Shortage: *short, Missing: missing(short), InPause: inPause(s)}
	since := q.End.Sub(s.Time)
	// An error that ends the job also ends its step, by leaving the loop.
	goesOn := q.running() && (!t.Windows && t.Count == f.FirstStep && since >= suspense || q.workedSince(s.Time.Add(suspense)))
	// One that has got over such an error before is not thought dead while it runs.
	goesOn = goesOn || q.running() && !t.Windows && slices.ContainsFunc(q.Snapshots, func(earlier record.Snapshot) bool {
		return earlier.Occasion == record.AtFailure && earlier.Shortage != nil && earlier.Shortage.PID == q.PID && t.StepAt(earlier.Time) < f.FirstStep
	})
	m.Recovered = short.Trouble == record.Refused && (goesOn || !t.Windows && t.Count > f.FirstStep)
	f.Postmortem, f.Evidence = m, q.describeFailure(s)

	switch {
	case short.Trouble == record.Signalled && 10*short.Users[record.ProcessLine(q.PID, q.Name)] < short.Limit && 20*(short.Used-short.Users[record.Files]) < 19*short.Limit:
		f.Confidence, f.Evidence = Low, f.Evidence+"; it had little memory itself, so the sender may have had another reason"
	case short.Trouble != record.Refused:
		f.Severity = Problem
	case m.Recovered:
		f.Evidence += "; the process caught the error, and went on"
	case q.Ending == record.Exited && q.Status == 0:
		f.Evidence += "; the process caught the error, and ended with status 0"
	case q.Ending == record.Exited:
		f.Severity, f.Evidence = Problem, fmt.Sprintf("%s; the process ended with status %d", f.Evidence, q.Status)
	case q.Ending == record.Killed:
		f.Severity, f.Evidence = Problem, fmt.Sprintf("%s; the process was then ended by signal %d", f.Evidence, q.Status)
	default:
		if f.Severity, f.Evidence = Problem, f.Evidence+"; it has not been seen to go on"; since < suspense || inPause(s) {
			f.Confidence = Low
		}
	}
	f.Otherwise, f.Advice = f.Severity, failureAdvice(&f)
	return f
}

// largestOnHost returns the layer that had most, of those whose every byte is resident.
func largestOnHost(s *record.Snapshot) record.Layer {
	return slices.MaxFunc([]record.Layer{record.Heap, record.CPUTensor, record.Pinned, record.Python, record.Shm}, func(a, b record.Layer) int {
		return cmp.Compare(s.Level(a, record.NoDevice), s.Level(b, record.NoDevice))
	})
}

func (q *inquiry) describeFailure(s *record.Snapshot) string {
	short, step := s.Shortage, q.stepName(s.Time)
	limit := LimitName(short.Scope, short.Subject, s.Pool.Device)
	var text string
	switch short.Trouble {
	case record.OOMKilled:
		text = fmt.Sprintf("the kernel's OOM killer ended it in %s, when pid %d (%s) needed a page", step, short.Sender, short.Program)
	case record.Signalled:
		text = fmt.Sprintf("pid %d (%s) sent it SIGKILL in %s", short.Sender, short.Program, step)
	case record.BusError:
		text = "it got SIGBUS in " + step
	default:
		if text = "an allocation failed in " + step; short.Count > 1 {
			text = fmt.Sprintf("allocations failed %d times, the last in %s", short.Count, step)
		}
	}
	if files := short.Users[record.Files]; short.Scope == record.ShmScope && short.Limit > 0 {
		text += fmt.Sprintf("; /dev/shm has room for %s, of which %s was in use a moment later", size(short.Limit), size(short.Used))
	} else if short.Limit > 0 {
		if text += fmt.Sprintf("; %s had %s of %s in use", limit, size(short.Used-files), size(short.Limit)); short.Scope == record.CgroupScope && short.Subject != "" {
			text += fmt.Sprintf(", and %s of file cache, which the kernel can drop", size(files))
		}
	}
	if peak := q.peakBefore(s); peak > 0 && short.Scope == record.DeviceScope {
		text += fmt.Sprintf("; its own %s came to %s, and in the step before to at most %s", s.Pool.Layer, size(s.Level(s.Pool.Layer, s.Pool.Device)), size(peak))
	}
	if inPause(s) {
		text += "; its tensors were not being watched just then, to keep to --max-overhead, so they have no lines here"
	}
	// Step 1 did the same work, and did not yet have these.
	var made int64
	var largest *lot
	for _, l := range q.lots(s, inPool(s.Pool)) {
		if l.FirstStep == 2 && !q.Timeline.Windows && q.Timeline.StepAt(l.latest) == 1 && phase.Ends(l.Phase, "optimizer") {
			made, largest = made+l.Bytes, cmp.Or(largest, l)
		}
	}
	if made > short.Limit/20 {
		text += fmt.Sprintf("; the optimizer's state, %s from %s, was made only at the end of step 1", size(made), shortPlace(largest.Site))
	}
	return text
}

// peakBefore returns that of a snapshot's pool in the step before, or zero.
func (q *inquiry) peakBefore(s *record.Snapshot) int64 {
	before := q.Timeline.StepAt(s.Time) - 1
	for _, step := range slices.Backward(q.watchedSteps()) {
		if step.Number == before && !q.Timeline.Windows {
			return usageIn(step.Usage, s.Pool).Peak
		}
	}
	return 0
}

// failureAdvice is for a failure that no other finding explains.
func failureAdvice(f *Finding) string {
	switch m := f.Postmortem; {
	case f.Severity == Note && m.Trouble == record.Signalled:
		return "look in the sender's log for its reason"
	case f.Severity == Note:
		return "nothing, if the job means to probe for room; else each failure costs it the work of that attempt"
	case m.Scope == record.ShmScope:
		return "give /dev/shm more room (docker's --shm-size, or a memory emptyDir), or lower the loader's workers or prefetch_factor, which may starve the GPU"
	case m.Limit > 0 && m.Wanted > m.Limit:
		return "this one request is larger than all there is: check the shapes on this line, or do its work in chunks"
	case m.Scope == record.DeviceScope && m.Limit-m.Used > m.Wanted+noteworthy:
		return "the GPU had room, so look for a cap such as set_per_process_memory_fraction, or a process that memphase does not trace"
	case m.Scope == record.DeviceScope && m.InPause:
		return "trace the job again with --max-overhead 100%, to see which lines held the GPU, and how much was only cache"
	case m.Scope == record.DeviceScope:
		return tooLargeAdvice(m.Stakes)
	case m.Scope == record.HostScope:
		return "check the size that this line asks for, then ulimit -v and -l, vm.overcommit_memory and vm.max_map_count"
	}
	return "shrink the largest of these, or raise the limit; each loader worker and each rank on the node has a share"
}

// tooLargeAdvice is for work that does not fit on its GPU, by where most of the memory was born.
func tooLargeAdvice(stakes []Stake) string {
	var all, passes, state, weights int64
	for _, k := range stakes {
		switch all += k.Bytes; {
		case k.Layer != record.CUDATensor:
		case phase.Ends(k.Phase, "forward", "backward"):
			passes += k.Bytes
		case phase.Ends(k.Phase, "optimizer"):
			state += k.Bytes
		case k.Phase == "setup":
			weights += k.Bytes
		}
	}
	var ways []string
	if passes >= all/5 {
		ways = append(ways, "a smaller micro-batch with gradient accumulation, or activation checkpointing, cuts what is born in forward, at some cost in speed")
	}
	if state >= all/5 {
		ways = append(ways, "an 8-bit or sharded optimizer cuts its state, at some cost in precision or traffic")
	}
	if weights >= all/5 {
		ways = append(ways, "bf16 or sharding cuts what is born in setup")
	}
	if ways == nil {
		return "the work does not fit: shrink the largest of these, or do this line's work in chunks"
	}
	return "the work does not fit: " + strings.Join(ways, "; ")
}

// stakesInFailures lists what the process held at each of the latest.
func (p *Process) stakesInFailures() (stakes []Stake) {
	const mostLines = 8
	user := record.ProcessLine(p.PID, p.Name)
	for i := range p.Snapshots {
		s := &p.Snapshots[i]
		if s.Occasion != record.AtFailure || s.Shortage == nil {
			continue
		}
		x := pressure{Snapshot: s}
		rest := cmp.Or(s.Shortage.Users[user], s.Level(record.ResidentAnon, record.NoDevice))
		add := func(k Stake) {
			if k.Failure, k.User = s.Time, user; k.Bytes > 0 {
				// Pinned memory is shared memory to the kernel, and no part of the process's own.
				stakes, rest = append(stakes, k), rest-k.Bytes*flag(k.Layer != record.Pinned)
			}
		}
		// A mapping may be untouched, and a cgroup has one line for all shared memory.
		lots := p.lots(s, func(k *record.Stock) bool {
			return x.covers(k.Pool) && (!inPause(s) || !k.Pool.Layer.IsTensors()) && k.Pool.Layer != record.Mmap && (k.Pool.Layer != record.Shm || s.Shortage.Scope == record.ShmScope)
		})
		for _, l := range lots[:min(len(lots), mostLines)] {
			if l.FirstStep == 1 || p.Timeline.Windows || l.Pool.Layer.IsTensors() && !p.Timeline.Watched(l.FirstStep-1) {
				l.before = record.Unknown
			}
			add(Stake{Layer: l.Pool.Layer, Phase: l.Phase, Site: l.Site, Bytes: l.Bytes, Before: l.before})
		}
		if s.Shortage.Scope == record.DeviceScope && !inPause(s) {
			add(Stake{Layer: record.CUDACache, Bytes: s.Level(record.CUDACache, s.Pool.Device), Before: record.Unknown})
		}
		add(Stake{Bytes: rest, Before: record.Unknown})
	}
	return stakes
}

// completePostmortem gathers what all processes held at a failure, and points to the findings that explain it.
func (r *Report) completePostmortem(f *Finding, causes []*Finding) {
	m, host := *f.Postmortem, r.Process(f).Host
	f.Postmortem, m.Stakes = &m, nil
	var pinned int64
	for i := range r.Processes {
		for _, k := range r.Processes[i].stakes {
			if k.Failure.Equal(f.Failure) && r.Processes[i].Host == host {
				m.Stakes = append(m.Stakes, k)
				pinned += k.Bytes * flag(k.Layer == record.Pinned)
			}
		}
	}
	for _, user := range slices.Sorted(maps.Keys(m.Users)) {
		bytes := m.Users[user]
		if user == string(record.Shm) {
			bytes -= pinned
		}
		if bytes > 0 && !slices.ContainsFunc(m.Stakes, func(k Stake) bool { return k.User == user }) {
			m.Stakes = append(m.Stakes, Stake{Failure: f.Failure, User: user, Bytes: bytes, Before: record.Unknown})
		}
	}
	slices.SortStableFunc(m.Stakes, func(a, b Stake) int { return cmp.Compare(b.Bytes, a.Bytes) })

	m.Innocent = len(causes) > 0 && !slices.ContainsFunc(causes, func(c *Finding) bool { return c.Process == f.Process })
	if f.Advice = failureAdvice(f); len(causes) == 0 {
		return
	}
	var names []string
	for _, c := range causes {
		if name := fmt.Sprintf("%s at %s", c.Kind, shortPlace(c.Site)); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if f.Advice = "mend what took the room: " + english.OxfordWordSeries(names, "and"); len(causes) == 1 {
		f.Advice += fmt.Sprint(", in pid ", causes[0].PID)
	}
	if m.Innocent {
		f.Advice = "this process is innocent, and only asked last; " + f.Advice
	}
}
