package tracer

import (
	"path"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/jax"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// isJAX reports whether a file has the runtime of JAX.
func isJAX(file string) bool {
	return slices.Contains(jax.Symbols.Libraries, probe.Stem(path.Base(file)))
}

// isXLAForGPUs reports whether a file is one of XLA's back ends for GPUs.
func isXLAForGPUs(file string) bool {
	return slices.Contains([]string{"xla_cuda_plugin", "xla_rocm_plugin"}, probe.Stem(path.Base(file)))
}

// noteXLA takes a file of code that the process has mapped.
func (p *process) noteXLA(file string) {
	if isXLAForGPUs(file) && !slices.Contains(p.Unseen, record.InXLAPool) {
		p.Unseen = append(p.Unseen, record.InXLAPool)
	}
	if isJAX(file) && !p.hasJAX {
		p.hasJAX = true
		_ = p.Run(p.Kernel.NotePool) // It fails only for a process that has ended.
	}
}
