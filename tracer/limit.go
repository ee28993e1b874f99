package tracer

import (
	"os"
	"slices"

	"github.com/memphase/memphase/tracer/internal/headroom"
)

// ErrNoRoom is returned if memphase is under a memory limit that has too little left to trace.
var ErrNoRoom = headroom.ErrNoRoom

// A MemoryGuard keeps memphase from taking memory that a job under the same limit needs.
type MemoryGuard = headroom.Guard

// GuardMemory starts the guard of this process, which can outlive the tracer.
func (t *Tracer) GuardMemory() *MemoryGuard { return headroom.StartGuard(t.kernel, t.stacks.Modules) }

// UnderMemoryLimit reports whether a cgroup limits the memory of this process, and so of its children.
func UnderMemoryLimit() bool { return headroom.UnderLimit() }

// LeaveJobLimit moves this process out from under the memory limit that it shares with some of a job's
// processes, if it can. Call it before [New], and not in a process that will start a job. See [headroom.LeaveJobLimit].
func LeaveJobLimit(job []int, output *os.File) { headroom.LeaveJobLimit(job, output) }

// LeaveJobLimit is the function of that name, for the processes that a selector picks just now.
// A shell or sudo that started memphase under a limit of its own is no job.
func (s *Selector) LeaveJobLimit() {
	if UnderMemoryLimit() {
		LeaveJobLimit(slices.DeleteFunc(s.Picked(), s.startedMemphase), nil)
	}
}
