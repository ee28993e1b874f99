package tracer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/books"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// scan probes the libraries that a process has mapped since the last scan. The
// first scan after an attach also notes all that is mapped already.
func (t *Tracer) scan(p *process, first bool) {
	var program *module
	executable, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.PID)) // A process that has none has no mappings either.
	found, err := t.libraries.mappedBy(p.PID, func(m *procfs.ProcMap, lib *library) {
		r := rangeOf(m)
		if first {
			p.account.MapPrior(r)
		}
		if !m.Perms.Execute {
			return
		}
		code, _ := p.text.At(r.Start)
		if code.module == nil || code.base != r.Start-uint64(m.Offset) || code.role != lib.role() {
			if code = t.mapText(p, r, m.Inode, uint64(m.Offset), lib.role()); m.Pathname == executable {
				program = code.module
			}
		}
	})
	if err != nil && !gone(err) {
		p.note("cannot read what the process has mapped: %v", err)
	}
	t.adopt(p, found)
	if p.Python == "" && !t.glanceOnly && !p.light {
		t.probeSteps(p, program)
	}
}

func rangeOf(m *procfs.ProcMap) books.Range {
	return books.Range{Start: uint64(m.StartAddr), Size: uint64(m.EndAddr - m.StartAddr)}
}

// adopt probes a process's libraries, and learns its interpreter.
func (t *Tracer) adopt(p *process, libs []*library) {
	if p.light && slices.ContainsFunc(libs, isFramework) {
		// All its libraries are in libs, and get their probes now.
		p.light, p.libraries = false, nil
	}
	for _, lib := range libs {
		if slices.Contains(p.libraries, lib) || p.gpus.barred && strings.HasPrefix(lib.name, "libcuda") {
			continue
		}
		if lib.python != nil && p.Python == "" {
			p.python, p.Python = lib.python, lib.python.Version
			if err := t.kernel.Interpreters.Put(p.id(), lib.python.Layout); err != nil {
				p.note("no Python stacks: %v", err)
			}
		}
		if lib.pythonErr != nil {
			p.note("%v, %s", lib.pythonErr, nativeInstead)
		}
		if lib.has(bpf.KernelHookHOOK_DEVICE_ALLOC) && !returnProbesSafe(p.PID) {
			p.note("cuda-driver and pinned are off: %s", seccompHazard())
			continue
		}
		if !t.glanceOnly && !p.light {
			err := t.link(p, lib, steadyProbes)
			if err == nil && p.tensors.detail != record.Paused {
				err = t.linkTensors(p, lib)
			}
			if err != nil {
				if !gone(err) {
					p.note("cannot probe %s: %v", lib.name, err)
				}
				continue
			}
		}
		p.libraries = append(p.libraries, lib)
	}
}

type linkKey struct {
	file  fileID
	group probeGroup
}

// At each hit, the kernel goes through the links of all processes. So a loader's
// workers get none on CUDA tensors, which they cannot make.
func (t *Tracer) linkTensors(p *process, lib *library) error {
	if err := t.link(p, lib, cpuTensorProbes); err != nil || p.gpus.barred {
		return err
	}
	return t.link(p, lib, cudaTensorProbes)
}

// link attaches some of a library's probes, unless they are there. They outlive exec, for they belong to the PID.
func (t *Tracer) link(p *process, lib *library, group probeGroup) error {
	key := linkKey{lib.id, group}
	probes := slices.DeleteFunc(slices.Clone(lib.probes), func(p probe) bool { return p.group() != group })
	if _, linked := p.links[key]; linked || len(probes) == 0 {
		return nil
	}
	links, err := t.kernel.probe(lib, probes, p.PID)
	if err == nil {
		p.links[key] = links
	}
	return err
}

// gone reports whether an error only says that the process has ended.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

// letGo closes the probes and files of a process.
func (t *Tracer) letGo(p *process) {
	for id, links := range p.links {
		t.kernel.release(links...)
		delete(p.links, id)
	}
	t.kernel.release(p.stepLinks...)
	p.stepLinks = nil
	if p.memory != nil {
		_ = p.memory.Close() // It was only read.
		p.memory = nil
	}
	t.closeWindow(p)
}

// A site is where a program is attached, and with which cookie.
type site struct{ offset, cookie uint64 }

// singleStepped mirrors the kernel's flag in a cookie.
const singleStepped = 1 << 63

// probe attaches all of some probes of a library to one process, or none.
func (k *kernel) probe(lib *library, probes []probe, pid int) ([]io.Closer, error) {
	var entries, returns []site
	for _, p := range probes {
		// A perf uprobe takes a tenth of a second to close, so the runtime's other
		// calls are left to the driver's beneath them.
		if symbol := targets[p.target].symbol; !k.multi && strings.HasPrefix(symbol, "cuda") &&
			!slices.Contains([]string{"cudaMalloc", "cudaFree", "cudaSetDevice"}, symbol) {
			continue
		}
		s := site{p.Offset, uint64(p.target)<<8 | uint64(p.hook())}
		if !p.Emulated {
			s.cookie |= singleStepped
		}
		if entries = append(entries, s); p.hook().Returns() {
			returns = append(returns, s)
		}
	}
	exe, err := link.OpenExecutable(lib.path())
	if err != nil {
		return nil, err
	}

	// Returns come first, so that no call is seen to begin and not to end.
	links, err := k.attach(exe, k.FunctionReturn, returns, pid)
	if err == nil {
		var more []io.Closer
		more, err = k.attach(exe, k.FunctionEntry, entries, pid)
		links = append(links, more...)
	}
	if err != nil {
		k.release(links...)
		return nil, fmt.Errorf("attach uprobe: %w", err)
	}
	if lib.has(bpf.KernelHookHOOK_DEVICE_ALLOC) {
		return []io.Closer{inTurn(links)}, nil
	}
	return links, nil
}

// inTurn closes links one by one. The kernel does so anyway, and this lets those
// of hot probes go ahead of the driver's many.
type inTurn []io.Closer

func (links inTurn) Close() error {
	var errs []error
	// Entries go first, so that no call is seen to begin and not to end.
	for _, l := range slices.Backward(links) {
		errs = append(errs, l.Close())
	}
	return errors.Join(errs...)
}

// attach returns the links that it made, also beside an error.
func (k *kernel) attach(exe *link.Executable, program *ebpf.Program, sites []site, pid int) ([]io.Closer, error) {
	one, many := exe.Uprobe, exe.UprobeMulti
	if program == k.FunctionReturn {
		one, many = exe.Uretprobe, exe.UretprobeMulti
	}

	if k.multi && len(sites) > 0 {
		opts := &link.UprobeMultiOptions{PID: uint32(pid)}
		for _, s := range sites {
			opts.Addresses, opts.Cookies = append(opts.Addresses, s.offset), append(opts.Cookies, s.cookie)
		}
		l, err := many(nil, program, opts)
		if err != nil {
			return nil, err
		}
		return []io.Closer{l}, nil
	}

	var links []io.Closer
	for _, s := range sites {
		l, err := one("memphase", program, &link.UprobeOptions{Address: s.offset, Cookie: s.cookie, PID: pid})
		if err != nil {
			return links, err
		}
		links = append(links, l)
	}
	return links, nil
}
