package tracer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/tracer/internal/bpf"
)

// scan probes the libraries that a process has mapped since the last scan.
func (t *Tracer) scan(p *process) {
	found, err := t.libraries.mappedBy(p.PID)
	if err != nil && !gone(err) {
		p.note("cannot read what the process has mapped: %v", err)
	}
	t.adopt(p, found)
}

// adopt probes a process's libraries, and learns its interpreter.
func (t *Tracer) adopt(p *process, libs []*library) {
	for _, lib := range libs {
		if slices.Contains(p.libraries, lib) {
			continue
		}
		if lib.python != nil && p.python == nil {
			p.python, p.Python = lib.python, lib.python.Version
			if err := t.kernel.Interpreters.Put(p.id(), lib.python.Layout); err != nil {
				p.note("no Python stacks: %v", err)
			}
		}
		if lib.pythonErr != nil {
			p.note("no stacks, phases or steps: %v", lib.pythonErr)
		}
		if lib.has(bpf.KernelHookHOOK_DEVICE_ALLOC) && !returnProbesSafe(p.PID) {
			p.note("cuda-driver is off: %s", seccompHazard())
			continue
		}
		// A link outlives exec, for it belongs to the PID.
		if _, linked := p.links[lib.id]; !linked {
			links, err := t.kernel.probe(lib, p.PID)
			if err != nil {
				if !gone(err) {
					p.note("cannot probe %s: %v", lib.name, err)
				}
				continue
			}
			p.links[lib.id] = links
		}
		p.libraries = append(p.libraries, lib)
	}
}

// gone reports whether an error only says that the process has ended.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

func (t *Tracer) removeProbes(p *process) {
	for id, links := range p.links {
		t.kernel.release(links...)
		delete(p.links, id)
	}
}

// A site is where a program is attached, and with which cookie.
type site struct{ offset, cookie uint64 }

// probe attaches all the probes of a library to one process, or none.
func (k *kernel) probe(lib *library, pid int) ([]io.Closer, error) {
	var entries, returns []site
	for _, p := range lib.probes {
		if p.hook == bpf.KernelHookHOOK_DEVICE_ALLOC {
			// A return probe needs the return address on top of the stack, and the
			// entry probe may as well share its trap.
			p.Offset = p.start
			returns = append(returns, site{offset: p.start})
		}
		entries = append(entries, site{p.Offset, uint64(p.hook)})
	}
	exe, err := link.OpenExecutable(lib.path())
	if err != nil {
		return nil, err
	}

	// Returns come first, so that no call is seen to begin and not to end.
	links, err := k.attach(exe, k.DeviceAllocReturn, returns, pid)
	if err == nil {
		var more []io.Closer
		more, err = k.attach(exe, k.FunctionEntry, entries, pid)
		links = append(links, more...)
	}
	if err != nil {
		k.release(links...)
		return nil, fmt.Errorf("attach uprobe: %w", err)
	}
	return links, nil
}

// attach returns the links that it made, also beside an error.
func (k *kernel) attach(exe *link.Executable, program *ebpf.Program, sites []site, pid int) ([]io.Closer, error) {
	one, many := exe.Uprobe, exe.UprobeMulti
	if program == k.DeviceAllocReturn {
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

func returnProbesSafe(pid int) bool {
	return !returnProbesTripSeccomp(kernelRelease()) || !underSeccomp(pid)
}

func seccompHazard() string {
	return fmt.Sprintf("on kernel %s a return probe could kill a process under seccomp; "+
		"update the kernel, or start the container with --security-opt seccomp=unconfined", kernelRelease())
}
