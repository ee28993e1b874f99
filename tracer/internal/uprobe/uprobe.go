// Package uprobe attaches the programs for functions' entries and exits to one process.
package uprobe

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// A Site is where in a file a program is attached, and with which cookie.
type Site struct{ Offset, Cookie uint64 }

// A Set has the sites of some functions. TailCalls get return probes.
type Set struct{ Exits, TailCalls, Entries []Site }

// An Attacher has the two programs.
type Attacher struct {
	Entry, Exit *ebpf.Program
	// Multi is set if they were loaded for uprobe_multi.
	Multi bool
}

// Attach attaches all the sites of some sets in a file to a process, or none.
func (a Attacher) Attach(path string, pid int, sets ...Set) (Links, error) {
	exe, err := link.OpenExecutable(path)
	if errors.Is(err, os.ErrPermission) {
		var alias *os.File
		if exe, alias, err = openRefused(path); err == nil {
			defer alias.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	// With perf uprobes each site is a link, so a set is complete before the next is begun.
	if a.Multi {
		var all Set
		for _, s := range sets {
			all = Set{append(all.Exits, s.Exits...), append(all.TailCalls, s.TailCalls...), append(all.Entries, s.Entries...)}
		}
		sets = []Set{all}
	}

	var made Links
	add := func(program *ebpf.Program, sites []Site, onReturn bool) {
		if err == nil {
			var more Links
			more, err = a.attach(exe, program, sites, pid, onReturn)
			made = append(made, more...)
		}
	}
	// Where an entry and an exit are on one instruction, the kernel runs the later link first.
	for _, s := range sets {
		add(a.Exit, s.Exits, false)
		add(a.Exit, s.TailCalls, true)
		add(a.Entry, s.Entries, false)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach uprobe: %w", err), made.Close())
	}
	return made, nil
}

// openRefused is [link.OpenExecutable] for a file whose file system refuses stat, which that calls and the kernel's
// uprobes do not need. It names a descriptor, which leads to the file only afterwards, and which the caller must close.
func openRefused(path string) (*link.Executable, *os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	alias, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	exe, err := link.OpenExecutable(proc.PathOf(alias))
	if err := errors.Join(err, unix.Dup3(int(file.Fd()), int(alias.Fd()), unix.O_CLOEXEC)); err != nil {
		return nil, nil, errors.Join(err, alias.Close())
	}
	return exe, alias, nil
}

// attach returns the links that it made, also beside an error.
func (a Attacher) attach(exe *link.Executable, program *ebpf.Program, sites []Site, pid int, onReturn bool) (Links, error) {
	one, many := exe.Uprobe, exe.UprobeMulti
	if onReturn {
		one, many = exe.Uretprobe, exe.UretprobeMulti
	}

	if a.Multi && len(sites) > 0 {
		opts := &link.UprobeMultiOptions{PID: uint32(pid)}
		for _, s := range sites {
			opts.Addresses, opts.Cookies = append(opts.Addresses, s.Offset), append(opts.Cookies, s.Cookie)
		}
		l, err := many(nil, program, opts)
		if err != nil {
			return nil, err
		}
		return Links{l}, nil
	}

	var made Links
	for _, s := range sites {
		l, err := one("memphase", program, &link.UprobeOptions{Address: s.Offset, Cookie: s.Cookie, PID: pid})
		if err != nil {
			return made, err
		}
		made = append(made, l)
	}
	return made, nil
}

// Links are in the order in which they were made.
type Links []link.Link

// Close goes backwards, so that no call is seen to begin and not to end, nor a block to be born and not to die.
// The kernel removes one at a time anyway, and this lets the links of hot probes go ahead of the driver's many.
func (ls Links) Close() error {
	var errs []error
	for _, l := range slices.Backward(ls) {
		errs = append(errs, l.Close())
	}
	return errors.Join(errs...)
}
