package oom

import (
	"cmp"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll/cgroupmem"
)

func (p *Process) failOnHost(e *pressure, pool record.Pool, stack *record.Stack) {
	if p.repeatsLast(e) {
		return
	}
	p.count(e)
	p.recorder.announce()
	e.Scope = record.HostScope
	p.addUsage(usage{event: e, pool: pool, stack: stack, levels: residentLevel(anonOf(p.host))})
}

func (p *Process) failInShm(e *pressure, stack *record.Stack) {
	if p.repeatsLast(e) {
		return
	}
	p.count(e)
	p.recorder.announce()
	e.Scope, e.Subject = record.ShmScope, "/dev/shm"
	e.Used, e.Limit = shm.Usage(p.PID)
	pool := record.Pool{Layer: record.Shm, Device: record.NoDevice}
	p.addUsage(usage{event: e, pool: pool, stack: stack})
	for _, other := range p.neighbours() {
		if other != p && other.Table.Level(pool) > 0 {
			other.addUsage(usage{event: e, pool: pool})
		}
	}
}

// onKill cannot know yet whether the OOM killer is behind a SIGKILL, so it prepares a snapshot for any.
func (p *Process) onKill(e *pressure, event *bpf.KernelFailureEvent) {
	p.killedBy = e
	// Whoever ends a job ends all its processes within this time, and the first kill tells most.
	const sameKill = uint64(time.Second)
	var members []*cgroupmem.Process
	for _, other := range p.neighbours() {
		if last := other.last; last != nil && last.Program != "" && last.thread == e.thread && e.at.Time-last.at.Time < sameKill {
			return
		}
		members = append(members, other.host)
	}
	e.Used, e.Limit = event.Used*kernel.PageSize, event.Limit*kernel.PageSize
	p.count(e)
	p.recorder.apportionHost(e, members, func(member *cgroupmem.Process) int64 {
		if member == p.host {
			return event.ResidentAnon * kernel.PageSize
		}
		return anonOf(member)
	})
	if e.mayExplainKill() {
		p.recorder.announce()
	}
}

// OnOOMVictim learns that the last SIGKILL from the thread of an event was the kernel's.
func (p *Process) OnOOMVictim(h *bpf.KernelEventHeader) {
	// The kernel marks its victim at once, on the thread that sent the signal.
	const soon = uint64(2 * time.Second)
	if e := p.killedBy; e != nil && e.FailureKind == record.Signalled && e.thread == h.Thread && h.Time-e.at.Time < soon {
		e.FailureKind = record.OOMKilled
		p.recorder.announce()
	}
}

// Killer says who last sent the process a SIGKILL, if anyone has.
func (p *Process) Killer() (who string, ok bool) {
	switch e := p.killedBy; {
	case e == nil:
		return "", false
	case e.FailureKind == record.OOMKilled:
		return "the kernel's OOM killer", true
	default:
		return record.ProcessLine(e.Sender, e.Program), true
	}
}

// mayExplainKill reports whether a supervisor can have had memory for its reason: less than a fifth of the limit is left, the file cache aside.
func (e *pressure) mayExplainKill() bool {
	const freeDivisor = 5
	return e.Limit > 0 && e.Used-e.Users[record.Files] >= e.Limit-e.Limit/freeDivisor
}

// neighbours returns the running processes in the process's cgroup, itself included.
func (p *Process) neighbours() (found []*Process) {
	for _, other := range p.recorder.processes() {
		sameGroup := p.Cgroup != nil && other.Cgroup != nil && *other.Cgroup == *p.Cgroup
		if other == p || sameGroup && !other.Ended() && !other.host.Excluded {
			found = append(found, other)
		}
	}
	return found
}

// OnCgroupNearLimit has a snapshot taken of each member of a cgroup, given its latest reading.
func (r *Recorder) OnCgroupNearLimit(reading *record.Reading, members []*cgroupmem.Process) {
	r.apportionHost(newNearLimit(&record.PressureEvent{Used: reading.Total, Limit: reading.Figures[record.Limit]}), members, anonOf)
}

// apportionHost adds to a pressure event what some processes of one cgroup use, and has a snapshot taken of each.
func (r *Recorder) apportionHost(e *pressure, members []*cgroupmem.Process, anon func(*cgroupmem.Process) int64) {
	e.Scope, e.Users = record.CgroupScope, make(record.Amounts)
	ledger := new(record.Reading)
	var sum int64
	for _, p := range members {
		resident := anon(p)
		// A fork's RSS has its parent's pages in it.
		own := max(0, resident-p.Last.Anon+p.Last.ProportionalAnon)
		if p.Forked && p.Last.Time.IsZero() {
			own = 0
		}
		e.Users[record.ProcessLine(p.PID, p.Name)], sum = own, sum+own
		// A member may have had its last update while the cgroup was read.
		if member := r.byID[p.ID]; member != nil {
			member.addUsage(usage{event: e, pool: record.Pool{View: record.ResidentAnon, Device: record.NoDevice}, levels: residentLevel(resident)})
		}
		if p.Reading != nil && p.Reading.Time.After(ledger.Time) {
			ledger = p.Reading
		}
	}
	for _, line := range []string{string(record.Shm), record.Kernel, record.Self} {
		if bytes := ledger.Lines[line]; bytes > 0 {
			e.Users[line], sum = bytes, sum+bytes
		}
	}

	e.Subject = ledger.Subject
	total, available, err := proc.MachineMemory()
	if then, ok := ledger.Figures[record.Available]; ok {
		available = min(available, then)
	}
	// The machine's memory is the limit if that runs out first.
	if err == nil && (e.Limit == 0 || available < e.Limit-e.Used) {
		e.Subject, e.Used, e.Limit = "", total-available, total
		return
	}
	files := ledger.Lines[record.Files]
	if group := members[0].Cgroup; group != nil && e.mayExplainKill() {
		// A checkpoint may have been written since.
		usage, _ := group.Read()
		files = max(files, usage.FileCache)
	}
	// Or the kernel has dropped file pages, to make room.
	e.Users[record.Files] = max(0, min(files, e.Used-sum))
}

// anonOf returns a process's anonymous memory, or what the last RSS scan found if the process has ended.
func anonOf(p *cgroupmem.Process) int64 {
	status, _ := proc.Of(p.PID).Status()
	return cmp.Or(status.Anon, p.Last.Anon)
}

func residentLevel(anon int64) []record.Level {
	return []record.Level{{Pool: record.Pool{View: record.ResidentAnon, Device: record.NoDevice}, Bytes: anon}}
}
