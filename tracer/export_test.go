package tracer

import (
	"testing"

	"github.com/memphase/memphase/tracer/internal/bpf"
)

// MisplaceFrames gives the kernel a wrong offset for a process's frames, as a
// patched interpreter that passes the checks of its file would.
func (t *Tracer) MisplaceFrames(pid int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.processes {
		if p.PID == pid {
			layout := p.python.Layout
			layout.Code += 8
			return t.kernel.Interpreters.Put(p.id(), layout)
		}
	}
	return nil
}

// Traces reports whether the kernel has a process in its table.
func (t *Tracer) Traces(pid int) bool {
	var state bpf.KernelProcess
	return t.kernel.Processes.Lookup(uint32(pid), &state) == nil
}

// Stall keeps the tracer from reading events while a function runs.
func (t *Tracer) Stall(during func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	during()
}

// Tidy does at once what the tracer does now and then.
func (t *Tracer) Tidy() { t.Stall(t.tidy) }

// ForceFallbacks has tracers do as on Linux 5.15, until a test ends.
func ForceFallbacks(t *testing.T) {
	found := findFallbacks
	findFallbacks = func() fallbacks { return fallbacks{true, true} }
	t.Cleanup(func() { findFallbacks = found })
}
