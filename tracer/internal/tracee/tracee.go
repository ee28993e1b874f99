// Package tracee holds what all parts of the tracer share about a traced process, and the reads of
// a process that several of them make.
package tracee

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/cgroup"
	"github.com/memphase/memphase/tracer/internal/stall"
)

// A Process is what every part of the tracer knows about a traced process. Each part keeps the rest
// of its state to itself. The lock of the event loop guards all fields but ID, PID and Start.
type Process struct {
	record.Process
	// Forked is set if the process began as a copy of its parent.
	Forked bool
	// Light is set while the process is to have no uprobes.
	Light bool
	// CannotUseGPU is set for the fork of a process that had used CUDA.
	CannotUseGPU bool
	// Cgroup is where the process or its parent was last seen, or nil.
	Cgroup *cgroup.Group
	// Tasks runs the process's events, and all other work that may have to wait for the process.
	Tasks *stall.Queue
	// Readings wait for the next update.
	Readings []record.Reading
}

// Key returns the id by which the kernel's tables know the process.
func (p *Process) Key() uint32 { return uint32(p.ID) }

// Record returns a copy of the process's description.
func (p *Process) Record() record.Process {
	d := p.Process
	d.Notes, d.Unseen = slices.Clone(d.Notes), slices.Clone(d.Unseen)
	return d
}

// Ended reports whether the process has exited or called exec, or tracing has detached from it.
func (p *Process) Ended() bool { return p.Ending != "" }

// Note adds a line to the process's record, unless the line is there already.
func (p *Process) Note(format string, args ...any) {
	note := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	if !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
		slog.Debug("note added to the record", "pid", p.PID, "note", note)
	}
}

// Unresponsive reports whether some read about the process is overdue.
func (p *Process) Unresponsive() bool {
	return p.Tasks.Blocked() || p.Tasks.Stuck() || Scans.Overdue(p.PID) || MemoryReads.Overdue(p.PID)
}
