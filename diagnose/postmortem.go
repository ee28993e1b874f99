package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Postmortem says who held what at the instant of a failure.
type Postmortem struct {
	// FailureKind, Scope, Subject, Used, Limit, Wanted, Count, Sender and Program are as in a [record.PressureEvent].
	FailureKind         record.FailureKind
	Scope               record.Scope
	Subject             string
	Used, Limit, Wanted int64
	Count               int
	Sender              int
	Program             string
	// Users splits Used, as the kernel or NVML saw it.
	Users []Line
	// Missing is by how much the allocation fell short, or zero if that is not known.
	Missing int64
	// Tensors are the largest that a search found on the GPU just afterwards, unless the process went on.
	Tensors []record.TensorGroup
	// Recovered is set if the process went on with its work.
	Recovered bool
	// InPause is set if the process's tensors were not being watched, and could not be listed either.
	InPause bool
	// StepsFitted counts the steps before a failure on a GPU, if they show that the usual work fits. Otherwise it is zero.
	StepsFitted int
	// Roles add up to the process's tensors on the GPU, and Savings have the largest first. Both are empty on the host,
	// and Savings also if a cause of the failure keeps growing.
	Roles   []RoleBytes
	Savings []Saving
	// Estimates are of the whole step that failed, if its batch was larger than earlier ones. The first is Unchanged.
	Estimates []Estimate

	// The rest takes all the processes of a report to see, and is set by [Report.Reconcile].

	// Held has the largest first.
	Held []FailureUsage
	// Causes are the findings that explain the failure, the worst first.
	Causes []Cause
	// Innocent is set if only other processes' findings explain the failure.
	Innocent bool
}

// A FailureUsage is some of the memory that was in use at a failure.
type FailureUsage struct {
	Failure time.Time
	User    User
	// Layer is empty for what is in none. Site has a nil Function if the birth was not seen.
	Layer record.Layer
	Phase string
	Site  record.Frame
	// Before is what there was when the process's step before ended, or record.Unknown.
	Bytes, Before int64
	// Inferred is the part of Bytes whose line was inferred.
	Inferred int64
}

// A Cause points to a finding that explains a failure.
type Cause struct {
	Kind Kind
	Site record.Frame
	PID  int
}

// completePostmortem gathers what all processes held at a failure, and points to the findings that explain it.
func (r *Report) completePostmortem(failure *Finding, causes []*Finding) {
	// The reports that this one was merged from share the old post-mortem.
	m := *failure.Postmortem
	failure.Postmortem = &m
	m.Held, m.Causes, m.Innocent = r.heldAt(failure), nil, len(causes) > 0
	for _, c := range causes {
		m.Causes = append(m.Causes, Cause{c.Kind, c.Site, c.PID})
		m.Innocent = m.Innocent && c.Process != failure.Process
		if c.pilesUp() {
			m.Savings = nil
		}
	}
	failure.Advice = failureAdvice(failure)
}

// pilesUp reports whether a finding's memory would go on growing, so that to save some elsewhere only puts the failure off.
func (f *Finding) pilesUp() bool {
	return f.Grows() || slices.ContainsFunc(append([]Remedy{f.Advice.Remedy}, f.Advice.More...), func(r Remedy) bool {
		return r == ReduceResults || r == ReduceOrMoveResults
	})
}

// heldAt lists the traced processes site by site, and each other user of the limit as a whole.
func (r *Report) heldAt(failure *Finding) (held []FailureUsage) {
	host := r.Process(failure).Host
	var pinned int64
	for i := range r.Processes {
		for _, u := range r.Processes[i].AtFailures {
			if !u.Failure.Equal(failure.Failure) || r.Processes[i].Host != host {
				continue
			}
			held = append(held, u)
			if u.Layer == record.Pinned {
				pinned += u.Bytes
			}
		}
	}
	for _, line := range failure.Postmortem.Users {
		// To the kernel, pinned memory is shared memory.
		if line.Is(User{Name: string(record.Shm)}) {
			line.Bytes -= pinned
		}
		if line.Bytes > 0 && !slices.ContainsFunc(held, func(u FailureUsage) bool { return u.User.Is(line.User) }) {
			held = append(held, FailureUsage{Failure: failure.Failure, User: line.User, Bytes: line.Bytes, Before: record.Unknown})
		}
	}
	slices.SortStableFunc(held, func(a, b FailureUsage) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return held
}

// spareRoom is by how much a GPU's free memory must exceed a request that failed, for rounding not to explain the failure.
const spareRoom = 64 << 20

// otherUserPart divides a GPU, to give what processes that are not traced must hold for a failure to be their doing.
const otherUserPart = 5

// heldUnseen returns what other processes held at a failure, of which no layer is known.
func heldUnseen(failure *Finding) (bytes int64) {
	held := failure.Postmortem.Held
	for _, u := range held {
		seen := slices.ContainsFunc(held, func(other FailureUsage) bool { return other.Layer != "" && other.User.Is(u.User) })
		if !seen && u.User.IsProcess && u.User.PID != failure.PID {
			bytes += u.Bytes
		}
	}
	return bytes
}

func failureAdvice(f *Finding) Advice {
	var remedy Remedy
	switch m := f.Postmortem; {
	case len(m.Causes) > 0:
		remedy = FixCauses
	case f.Severity == Note && m.FailureKind == record.Signalled:
		remedy = AskSender
	case f.Severity == Note:
		remedy = AcceptRetries
	case m.Scope == record.ShmScope:
		remedy = EnlargeShm
	case m.Limit > 0 && m.Wanted > m.Limit:
		remedy = CheckShapes
	case m.Scope == record.DeviceScope && m.Limit-m.Used > m.Wanted+spareRoom:
		remedy = FindCap
	case m.Scope == record.DeviceScope && m.InPause:
		remedy = TraceInFull
	case m.Scope == record.DeviceScope && heldUnseen(f) >= max(m.Missing, m.Limit/otherUserPart, 1):
		remedy = FindOtherUser
	case m.Scope == record.DeviceScope && m.StepsFitted > 0:
		return Advice{Remedy: LeaveRoom, More: waysToShrink(m)}
	case m.Scope == record.DeviceScope:
		return Advice{Remedy: WorkDoesNotFit, More: waysToShrink(m)}
	case m.Scope == record.HostScope:
		remedy = CheckHostLimits
	default:
		remedy = ShrinkOrRaiseLimit
	}
	return Advice{Remedy: remedy}
}

// waysToShrink picks remedies for work that does not fit on its GPU, by what most of the memory was for.
func waysToShrink(m *Postmortem) (ways []Remedy) {
	var all int64
	for _, u := range m.Held {
		all += u.Bytes
	}
	saves := savesByPhase(m.Held)
	roles := make(map[record.Role]int64)
	for _, r := range m.Roles {
		roles[r.Role] = r.Bytes
	}
	// A backward pass makes the gradients too, and a smaller batch has as many.
	saves[CutActivations] = max(saves[CutActivations]-roles[record.Gradient], roles[record.Activation])
	saves[CutOptimizerState] = max(saves[CutOptimizerState], roles[record.OptimizerState])
	saves[CutWeights] = max(saves[CutWeights], roles[record.Parameter])
	// A remedy for less than a fifth of the memory would hardly help.
	worthwhile := all / 5
	for _, remedy := range []Remedy{CutActivations, CutOptimizerState, CutWeights} {
		if saves[remedy] >= worthwhile {
			ways = append(ways, remedy)
		}
	}
	return ways
}

// savesByPhase sums up the tensors that each remedy bears on, by where they were born.
func savesByPhase(held []FailureUsage) map[Remedy]int64 {
	saves := make(map[Remedy]int64)
	for _, u := range held {
		switch {
		case u.Layer != record.CUDATensor:
		case phase.IsPass(u.Phase):
			saves[CutActivations] += u.Bytes
		case phase.Ends(u.Phase, "optimizer"):
			saves[CutOptimizerState] += u.Bytes
		case u.Phase == "setup":
			saves[CutWeights] += u.Bytes
		}
	}
	return saves
}
