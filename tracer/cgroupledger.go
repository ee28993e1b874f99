package tracer

import (
	"fmt"
	"os"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/books"
	"github.com/memphase/memphase/tracer/internal/cgroup"
)

// readCgroups reconciles the cgroups of some processes, whose censuses are fresh.
func (t *Tracer) readCgroups(processes []*process) {
	members := make(map[cgroup.Group][]*process)
	for _, p := range processes {
		if group, err := cgroup.Of(p.PID); err == nil {
			members[group] = append(members[group], p)
		}
	}
	own, _ := cgroup.Of(os.Getpid()) // If that fails, memphase is in none of them.
	for group, processes := range members {
		// A group with no counters has no ledger, and no limit either.
		if usage, err := group.Read(); err == nil {
			t.reconcile(group, usage, processes, group == own)
		}
	}
}

func (t *Tracer) reconcile(group cgroup.Group, usage cgroup.Usage, members []*process, holdsSelf bool) {
	reading := record.Reading{
		Time: t.wallTime(monotonic()), Scope: record.CgroupScope, Subject: group.Path, Device: record.NoDevice, Total: usage.Total,
		Lines:   record.Amounts{record.Files: usage.FileCache, record.Kernel: usage.Kernel, string(record.Shm): t.sharedMemory(members)},
		Figures: record.Amounts{record.Limit: usage.Limit, record.Anonymous: usage.Anon, record.Shared: usage.Shmem},
	}
	others := usage.Processes - len(members)
	if holdsSelf {
		reading.Lines[record.Self] = ownMemory()
		others--
	}
	if others > 0 {
		reading.Note = fmt.Sprintf("the memory of %d untraced processes in it is unexplained", others)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	ids := make(map[record.ProcessID]bool)
	for _, p := range members {
		reading.Lines[processLine(p.PID, p.Name)], ids[p.ID] = p.census.proportional, true
	}
	// Each family may have a recording of its own.
	for _, p := range members {
		if !ids[p.Parent] {
			p.readings = append(p.readings, reading)
		}
	}
}

// sharedMemory sums the files that some processes use or have left behind, each once.
func (t *Tracer) sharedMemory(processes []*process) (sum int64) {
	counted := make(map[books.Inode]bool)
	for _, p := range processes {
		for _, f := range p.census.files {
			if inode := (books.Inode{Filesystem: f.Device, Number: f.Inode}); !counted[inode] {
				sum, counted[inode] = sum+f.Allocated, true
			}
		}
	}
	t.mu.Lock()
	named := t.segments.Named()
	t.mu.Unlock()
	for _, p := range processes {
		for _, f := range named[&p.account] {
			if allocated, there := statSharedFile(&p.account, f); there && !counted[f.Inode] {
				sum += allocated
			}
		}
	}
	return sum
}

func processLine(pid int, name string) string {
	if name == "" {
		return fmt.Sprintf("pid %d", pid)
	}
	return fmt.Sprintf("pid %d (%s)", pid, name)
}
