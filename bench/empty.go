package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/elfprobe"
)

// tensorHooks are the functions of libc10 that see every tensor, and the sizes
// of the arguments that a tracer needs.
var tensorHooks = map[string][elfprobe.MaxArgs]uint8{
	"_ZN3c1027reportMemoryUsageToProfilerE":      {8, 8, 8, 8, 2},
	"_ZN3c1025ProfiledCPUMemoryReporter3NewE":    {0, 8, 8},
	"_ZN3c1025ProfiledCPUMemoryReporter6DeleteE": {0, 8},
}

// emptyProbes trap where memphase does and then do nothing, which is the least
// that any tracer built on uprobes can cost.
type emptyProbes struct {
	pid     int
	library *link.Executable
	offsets []uint64
	// addresses are where those lie in the worker.
	addresses []int64
	multi     bool
	program   *ebpf.Program
}

func newEmptyProbes(pid int) (*emptyProbes, error) {
	text, err := findLibrary(pid, "libc10.so")
	if err != nil {
		return nil, err
	}
	path := text.Pathname
	p := &emptyProbes{pid: pid, multi: features.HaveBPFLinkUprobeMulti() == nil}
	if p.offsets, err = placeHooks(path); err != nil {
		return nil, err
	}
	for _, offset := range p.offsets {
		p.addresses = append(p.addresses, int64(text.StartAddr)+int64(offset)-text.Offset)
	}
	if p.library, err = link.OpenExecutable(path); err != nil {
		return nil, err
	}

	spec := &ebpf.ProgramSpec{
		Name:         "empty",
		Type:         ebpf.Kprobe,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
		License:      "Dual MIT/GPL",
	}
	if p.multi {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	if p.program, err = ebpf.NewProgram(spec); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *emptyProbes) close() { _ = p.program.Close() }

// underEmptyProbes keeps such probes attached during some work.
func underEmptyProbes(w *worker, do work) error {
	p, err := newEmptyProbes(w.pid())
	if err != nil {
		return err
	}
	defer p.close()
	// Each link is slow to close, but they can wait side by side.
	var closing sync.WaitGroup
	defer closing.Wait()

	for _, offset := range p.offsets {
		l, err := p.attach(offset)
		if err != nil {
			return err
		}
		defer closing.Go(func() { _ = l.Close() })
	}
	return do.run()
}

func (p *emptyProbes) attach(offset uint64) (link.Link, error) {
	if p.multi {
		return p.library.UprobeMulti(nil, p.program,
			&link.UprobeMultiOptions{Addresses: []uint64{offset}, PID: uint32(p.pid)})
	}
	return p.library.Uprobe("empty", p.program, &link.UprobeOptions{Address: offset, PID: p.pid})
}

func placeHooks(path string) ([]uint64, error) {
	f, err := elffile.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	var offsets []uint64
	for prefix, args := range tensorHooks {
		symbol, ok := f.Find(prefix)
		if !ok {
			return nil, fmt.Errorf("%s has no symbol %s", path, prefix)
		}
		// A single-stepped probe would slow the yardstick, and flatter the ratio.
		place, err := elfprobe.ReadFunction(f, symbol, elfprobe.Signature{Args: args, Passive: true}).Place(strings.NewReader(""))
		if err != nil || len(place.Entries) != 1 || !place.Entries[0].Emulated {
			return nil, fmt.Errorf("%s has no one emulated instruction to probe", symbol.Name)
		}
		offsets = append(offsets, place.Entries[0].Offset)
	}
	return offsets, nil
}

// trapping reports whether anyone has a probe where these go. The worker's code shows that.
func (p *emptyProbes) trapping() (bool, error) {
	const breakpoint = 0xcc
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", p.pid))
	if err != nil {
		return false, err
	}
	defer memory.Close()
	for _, address := range p.addresses {
		var code [1]byte
		if _, err := memory.ReadAt(code[:], address); err != nil || code[0] == breakpoint {
			return err == nil, err
		}
	}
	return false, nil
}

// findLibrary returns the mapping of a library's code.
func findLibrary(pid int, name string) (*procfs.ProcMap, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	mappings, err := proc.ProcMaps()
	if err != nil {
		return nil, err
	}
	for _, m := range mappings {
		if filepath.Base(m.Pathname) == name && m.Perms.Execute {
			return m, nil
		}
	}
	return nil, errors.New("the worker has not loaded " + name)
}
