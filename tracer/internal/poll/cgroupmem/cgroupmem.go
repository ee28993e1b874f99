// Package cgroupmem reads the memory of the cgroups that traced processes are in, and says what it is made of.
package cgroupmem

import (
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/cgroup"
	"github.com/memphase/memphase/tracer/internal/headroom"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/poll/rss"
	"github.com/memphase/memphase/tracer/internal/resident"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Process is what the reader remembers of one process.
type Process struct {
	*rss.Process
	// Reading is the last of the process's cgroup, or nil.
	Reading *record.Reading
	// limit is used in the oldest process of a cgroup, and so lasts as long as that does.
	limit poll.LimitWatch
}

// A Reader reads cgroups. It follows each round of RSS scans, so that the sums are of one time.
type Reader struct {
	Loop   poll.Loop[*Process]
	Kernel *kernel.Kernel
	Shared *shm.Registry
	// OnNearLimit is called, with the lock, when who holds what in a cgroup is worth a snapshot.
	OnNearLimit func(reading *record.Reading, members []*Process)
}

// Read reads the cgroups of some processes that have just been scanned. It must be called without the lock.
func (r *Reader) Read(scanned []*rss.Process) {
	if len(scanned) == 0 {
		return
	}
	wasScanned := make(map[*rss.Process]bool)
	for _, p := range scanned {
		wasScanned[p] = true
	}
	r.Loop.Lock.Lock()
	processes := slices.DeleteFunc(r.Loop.Processes(), func(p *Process) bool { return !wasScanned[p.Process] })
	r.Loop.Lock.Unlock()

	members := make(map[cgroup.Group][]*Process)
	for _, p := range processes {
		group, err := cgroup.Of(p.PID)
		// A process that is exiting is shown in the root group.
		if tracee.Exiting(p.PID) {
			continue
		}
		if err == nil {
			members[group] = append(members[group], p)
		}
		r.Loop.Lock.Lock()
		p.Cgroup = &group
		r.Loop.Lock.Unlock()
	}
	for group, processes := range members {
		r.reconcile(group, processes)
	}
}

// reconcile reads a cgroup, and shares its total out among its members, their shared memory, the kernel and memphase.
func (r *Reader) reconcile(group cgroup.Group, members []*Process) {
	shared := r.sharedMemory(members)
	untraced := slices.DeleteFunc(group.PIDs(), func(pid int) bool {
		return slices.ContainsFunc(members, func(p *Process) bool { return p.PID == pid })
	})
	own := headroom.OwnUsageAmong(untraced, r.Kernel)
	// A scan takes a while, in which a process's own pages have come and gone.
	since := make([]int64, len(members))
	for i, p := range members {
		if status, err := proc.Of(p.PID).Status(); err == nil {
			since[i] = status.Anon - p.Last.Anon
		}
	}
	usage, err := group.Read()
	if err != nil {
		return // A group with no counters has no limit either.
	}
	reading := newReading(usage, shared, own, len(members))
	reading.Time, reading.Subject = r.Loop.Clock.Now(), group.Path
	if _, available, err := proc.MachineMemory(); err == nil {
		reading.Figures[record.Available] = available
	}
	r.deliver(reading, members, since)
}

// newReading has all lines but those of the traced members.
func newReading(usage cgroup.Usage, shared int64, own headroom.OwnUsage, members int) record.Reading {
	reading := record.Reading{
		Scope: record.CgroupScope, Device: record.NoDevice, Total: usage.Total,
		Lines:   record.Amounts{record.Files: usage.FileCache, record.Kernel: usage.Kernel, string(record.Shm): shared},
		Figures: record.Amounts{record.Limit: usage.Limit, record.Anonymous: usage.Anon, record.Shared: usage.Shmem},
	}
	if len(own.PIDs) > 0 {
		// The root group of v1 leaves kernel memory out of its total.
		ownKernel := min(own.Kernel, usage.Kernel)
		reading.Lines[record.Self], reading.Lines[record.Kernel] = own.Anonymous()+own.Tmpfs+ownKernel, usage.Kernel-ownKernel
	}
	if others := usage.Processes - members - len(own.PIDs); others > 0 {
		reading.Note = "the memory of " + english.Plural(others, "untraced or newborn process", "untraced or newborn processes") + " in it is unexplained"
	}
	return reading
}

// deliver adds a line for each member to a reading, and gives the reading to the members.
// since has what each has gained since its scan.
func (r *Reader) deliver(reading record.Reading, members []*Process, since []int64) {
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	names := make(map[record.ProcessID]string)
	for i, p := range members {
		reading.Lines[record.ProcessLine(p.PID, p.Name)], names[p.ID] = max(0, p.Last.ProportionalAnon+since[i]), p.Name
	}
	// A program may be in another recording than the one that started it.
	for _, p := range members {
		if names[p.Parent] != p.Name {
			p.Readings = append(p.Readings, reading)
		}
		p.Reading = &reading
	}
	if members[0].limit.TakeDue(usedAndLimit(&reading)) {
		r.OnNearLimit(&reading, members)
	}
}

// usedAndLimit leaves out the file cache, which the kernel can drop. The machine's memory is the limit if that runs out first.
func usedAndLimit(r *record.Reading) (used, limit int64) {
	used, limit = r.Total-r.Lines[record.Files], r.Figures[record.Limit]
	if available, ok := r.Figures[record.Available]; ok && (limit == 0 || available < limit-used) {
		limit = used + available
	}
	return used, limit
}

// sharedMemory sums the files that some processes use or have left behind, each once.
func (r *Reader) sharedMemory(processes []*Process) (sum int64) {
	counted := make(map[alloctable.Inode]bool)
	for _, p := range processes {
		for _, f := range p.sharedFilesNow() {
			if inode := (alloctable.Inode{Filesystem: f.Device, Number: f.Inode}); !counted[inode] {
				sum, counted[inode] = sum+f.Allocated, true
			}
		}
	}
	r.Loop.Lock.Lock()
	named := r.Shared.Named()
	r.Loop.Lock.Unlock()
	for _, p := range processes {
		for _, f := range named[p.Table] {
			if allocated, there := shm.Stat(p.Table, f); there && !counted[f.Inode] {
				sum += allocated
			}
		}
	}
	return sum
}

// sharedFilesNow looks again, as a scan lists the mappings before it walks the heap.
func (p *Process) sharedFilesNow() []resident.SharedFile {
	files, _ := stall.Try(&tracee.MemoryReads, p.PID, rss.Patience, func() *[]resident.SharedFile {
		target, err := resident.Open(p.PID)
		if err != nil {
			return nil
		}
		defer target.Close()
		if files, err := target.SharedFiles(); err == nil {
			return &files
		}
		return nil
	})
	if files == nil {
		return p.Last.Files
	}
	return *files
}
