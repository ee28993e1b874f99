package resident

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrGone means that the process has exited or called exec since Open.
// After an exec, open it again.
var ErrGone = errors.New("the process has exited or called exec")

var pageSize = uint64(os.Getpagesize())

// A Process is one address space of a live process. It holds four descriptors.
type Process struct {
	pid int
	dir *os.File // tied to the process, whoever gets its PID next
	// These are tied to the address space, and read as empty once it is gone.
	maps, mem *os.File
	pagemap   pagemap
	layout    layout
}

// layout holds addresses that are fixed at exec.
type layout struct{ stack, dataEnd, brk uint64 }

// Open prepares to measure a process, which takes the right to trace it.
func Open(pid int) (*Process, error) {
	p := &Process{pid: pid}
	if err := p.init(); err != nil {
		_ = p.Close()
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	return p, nil
}

func (p *Process) init() (err error) {
	if p.dir, err = os.Open("/proc/" + strconv.Itoa(p.pid)); err != nil {
		return err
	}
	if p.layout, err = p.readLayout(); err != nil {
		return err
	}
	if p.pagemap.file, err = p.open("pagemap"); err != nil {
		return err
	}
	if p.maps, err = p.open("maps"); err != nil {
		return err
	}
	if p.mem, err = p.open("mem"); err != nil {
		return err
	}
	p.pagemap.probe()
	return p.check()
}

// Close releases the descriptors.
func (p *Process) Close() error {
	var err error
	for _, f := range []*os.File{p.dir, p.maps, p.mem, p.pagemap.file} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}

// check returns ErrGone unless the process still has the address space that was opened.
func (p *Process) check() error {
	if _, err := p.pagemap.entry(0); errors.Is(err, io.EOF) {
		return ErrGone
	} else if err != nil {
		return err
	}
	// The address space outlives the exec of a child that vfork lent it to.
	now, err := p.readLayout()
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) || err == nil && now != p.layout {
		return ErrGone
	}
	return err
}

func (p *Process) open(name string) (*os.File, error) {
	fd, err := unix.Openat(int(p.dir.Fd()), name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (p *Process) read(name string) (string, error) {
	f, err := p.open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var text bytes.Buffer
	_, err = text.ReadFrom(f)
	return text.String(), err
}

func (p *Process) readLayout() (layout, error) {
	text, err := p.read("stat")
	if err != nil {
		return layout{}, err
	}
	// proc_pid_stat(5) numbers the fields from 1; the second is a name that may hold anything.
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields)+2 < 47 {
		return layout{}, fmt.Errorf("stat has only %d fields", len(fields)+2)
	}
	stack, err1 := strconv.ParseUint(fields[28-3], 10, 64)
	dataEnd, err2 := strconv.ParseUint(fields[46-3], 10, 64)
	brk, err3 := strconv.ParseUint(fields[47-3], 10, 64)
	return layout{stack, dataEnd, brk}, errors.Join(err1, err2, err3)
}
