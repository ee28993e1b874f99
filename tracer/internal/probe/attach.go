package probe

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/tracee"
	"github.com/memphase/memphase/tracer/internal/uprobe"
	"github.com/memphase/memphase/tracer/internal/watchdog"
)

// ErrBusy is returned for probes that cannot be attached just now. A later call may succeed.
var ErrBusy = errors.New("a process that has the library is not answering")

// A Linker makes and closes the links of all processes. Its methods need the lock of the event loop.
type Linker struct {
	Kernel  *kernel.Kernel
	Catalog *Catalog
	// Watchdog, unless it is nil, holds the links of hot probes.
	Watchdog *watchdog.Watchdog
	// Budget is the share of a process's time that [Budgeted] probes may take while nobody looks after them.
	Budget float64
	// Sets yields the probes of each traced process.
	Sets iter.Seq[*Set]
}

// unresponsiveWith returns the PIDs of the unresponsive processes that have a library. To set or remove a breakpoint, the
// kernel takes the mmap lock of every process that has the file, and while it waits for one, nothing on the machine can fork.
func (l *Linker) unresponsiveWith(lib *Library) (pids []int) {
	for s := range l.Sets {
		if p := s.process; !p.Ended() && s.codeMaps[lib] != nil && p.Unresponsive() {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// release closes attachments in the background.
func (l *Linker) release(attachments ...*attachment) {
	for _, a := range attachments {
		l.Kernel.CloseLater(l.closer(a))
	}
}

// closer returns a function that closes an attachment, and needs no lock.
func (l *Linker) closer(a *attachment) func() {
	unresponsive := l.unresponsiveWith(a.library)
	return func() {
		for slices.ContainsFunc(unresponsive, tracee.MmapLockIsHeld) {
			time.Sleep(tracee.Patience / 2)
		}
		_ = a.Close() // Closing a descriptor ends the probe whatever it returns.
	}
}

// request prepares to attach a group of a library's probes to a process, which has the library's code at some mappings.
func (l *Linker) request(pid int, lib *Library, code codeMap, group *Group) *request {
	r := &request{kernel: l.Kernel, pid: pid, library: lib, group: group, code: code, unresponsive: l.unresponsiveWith(lib)}
	for _, f := range lib.Functions {
		if f.Target.group() == group && (l.Kernel.Multi || !f.Target.MultiOnly) {
			r.functions = append(r.functions, f)
		}
	}
	switch {
	case group.Duty == Windowed:
		// A window is paid for by being short, so it may take nothing while nobody is there to end it.
		r.watchdog, r.terms = l.Watchdog, watchdog.Terms{PID: pid, Category: group.Category}
	case group.Duty == Budgeted && l.Budget < 1:
		r.watchdog, r.terms = l.Watchdog, watchdog.Terms{PID: pid, Category: group.Category, Budget: l.Budget}
	}
	return r
}

// An attachment is one group of a library's probes in one process.
type attachment struct {
	Plan
	library *Library
	// Closer is the links, or the watchdog's group of them.
	io.Closer
}

// expired reports whether the watchdog has removed the probes.
func (a *attachment) expired() bool {
	group, held := a.Closer.(*watchdog.Group)
	return held && group.Expired()
}

// unset returns the targets whose breakpoints are not all in a process's code.
func (a *attachment) unset(code loadedCode) (missing Omissions) {
	for _, p := range a.Probes {
		if p.isSet(code) {
			continue
		}
		if missing == nil {
			missing = make(Omissions)
		}
		missing[p.Target] = errWritable
	}
	return missing
}

// A request has all that it takes to make an attachment, so that it needs no lock.
type request struct {
	kernel    *kernel.Kernel
	pid       int
	library   *Library
	group     *Group
	functions []Function
	code      codeMap
	// watchdog is nil unless it is to hold the links.
	watchdog *watchdog.Watchdog
	terms    watchdog.Terms
	// unresponsive has the PIDs of the processes that have the library, and have stopped answering.
	unresponsive []int
}

// attach places the probes in the code that the process has, attaches them, and makes sure that they are there.
func (r *request) attach() (*attachment, error) {
	if i := slices.IndexFunc(r.unresponsive, tracee.MmapLockIsHeld); i >= 0 {
		return nil, fmt.Errorf("%w: pid %d", ErrBusy, r.unresponsive[i])
	}
	memory, err := proc.Of(r.pid).OpenMemory()
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	code := loadedCode{r.code, r.library.file.Through(memory)}

	// The kernel passes over a writable page without a word. A page is writable for a moment while it gets a hook.
	const moment = 50 * time.Millisecond
	unusable := make(Omissions)
	for try := 0; ; try++ {
		a, err := r.attachPlan(newPlan(r.functions, code, r.pid, unusable))
		if err != nil {
			return nil, err
		}
		missing := a.unset(code)
		if missing == nil {
			r.log(a.Plan)
			return a, nil
		}
		if err := a.Close(); err != nil {
			return nil, err
		}
		if try == 0 {
			time.Sleep(moment)
		} else {
			maps.Copy(unusable, missing)
		}
	}
}

func (r *request) attachPlan(p Plan) (*attachment, error) {
	var sets []uprobe.Set
	for i := range p.Probes {
		// A perf uprobe takes a tenth of a second to close, which only a hot function's single steps outweigh.
		probe := &p.Probes[i]
		if !r.kernel.Multi && r.group.Duty == AlwaysOn {
			probe.Exits = probe.FewExits
		}
		sets = append(sets, probe.sites())
	}
	if r.watchdog != nil && sets != nil {
		group, err := r.watchdog.Attach(r.library.file.File(), sets, r.terms)
		// Without the watchdog they are still removed whenever memphase runs.
		if !errors.Is(err, watchdog.ErrExited) {
			return &attachment{p, r.library, group}, err
		}
	}
	links, err := r.kernel.Attacher().Attach(r.library.path(), r.pid, sets...)
	return &attachment{p, r.library, links}, err
}

func (r *request) log(p Plan) {
	slog.Debug("probes placed", "pid", r.pid, "library", r.library.Name, "group", r.group.Name, "functions", len(p.Probes))
	for t, why := range p.Omissions {
		slog.Debug("probe left out", "pid", r.pid, "library", r.library.Name, "function", t.Name(), "reason", why)
	}
}
