// Package proc reads /proc.
//
// # Reads that can hang
//
// Some files need the process's mmap lock, which a page fault on a dead file server holds for ever.
// The functions that read them say "can hang", and must stay off any goroutine that others wait for.
// The rest answer even while the process hangs.
//
// # Rights
//
// Every file is read with the rights of the calling thread. Memory, mappings, descriptors and the
// environment take the right to trace the process.
//
// # Parsers
//
// Package procfs lists processes and reads meminfo. The files of a process are parsed here, as
// procfs cannot read through a descriptor (see [Pin]), cannot stream mappings, changes the spaces
// in their paths, and omits the groups, the umask, seccomp and the start of the heap.
package proc

import (
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// NoLimit makes a function that takes a limit read everything.
const NoLimit = math.MaxInt

// DeletedSuffix follows the path of a file that has been unlinked, in links and in mappings.
const DeletedSuffix = " (deleted)"

// A Process is the folder of a process or a thread. It caches nothing: each method reads anew.
type Process struct {
	path string
	dir  *os.File // nil unless pinned
}

// Of returns whichever process or thread has an ID at the time of each read.
func Of(pid int) Process { return At("/proc/" + strconv.Itoa(pid)) }

// Self returns the calling process.
func Self() Process { return At("/proc/self") }

// At returns the process whose files are in a folder.
func At(folder string) Process { return Process{path: folder} }

// A Pinned is a Process that stays the same one when its PID is used again: its reads fail instead.
type Pinned struct{ Process }

// Pin opens the folder of a process.
func Pin(pid int) (Pinned, error) {
	p := Of(pid)
	dir, err := os.Open(p.path)
	p.dir = dir
	return Pinned{p}, err
}

// Close releases the folder.
func (p Pinned) Close() error { return p.dir.Close() }

// Path returns the path of an entry, such as "exe" or "root/dev/shm". It goes by PID, even if p is pinned.
func (p Process) Path(name string) string { return p.path + "/" + name }

// locate returns an entry as the arguments that openat and its kin take.
func (p Process) locate(name string) (dirfd int, path string) {
	if p.dir == nil {
		return unix.AT_FDCWD, p.Path(name)
	}
	return int(p.dir.Fd()), name
}

func (p Process) open(name string, flags int) (*os.File, error) {
	dirfd, path := p.locate(name)
	for {
		fd, err := unix.Openat(dirfd, path, flags|unix.O_CLOEXEC, 0)
		switch err {
		case nil:
			return os.NewFile(uintptr(fd), path), nil
		case unix.EINTR: // FUSE and network file systems, behind a link, can be interrupted.
		default:
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// read returns the first limit bytes of an entry.
func (p Process) read(name string, limit int) (string, error) {
	file, err := p.open(name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)))
	return string(data), err
}

// readLink waits for no file system, as it does not follow the link.
func (p Process) readLink(name string) (string, error) {
	dirfd, path := p.locate(name)
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(dirfd, path, target[:])
	if err != nil {
		return "", &os.PathError{Op: "readlink", Path: path, Err: err}
	}
	return string(target[:n]), nil
}

// statTarget describes the file behind a link. Should that be a network file, DONT_SYNC keeps the call off the network.
func (p Process) statTarget(name string) (stat unix.Statx_t, err error) {
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_NLINK | unix.STATX_SIZE | unix.STATX_BLOCKS
	dirfd, path := p.locate(name)
	if err := unix.Statx(dirfd, path, unix.AT_STATX_DONT_SYNC, wanted, &stat); err != nil {
		return stat, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat, nil
}

// Executable returns the path of the program, as it appears among the mappings.
// A kernel thread has none, nor has a process that has released its memory.
func (p Process) Executable() (string, error) { return p.readLink("exe") }

// OpenRoot opens the process's root folder, as an O_PATH descriptor.
func (p Process) OpenRoot() (*os.File, error) { return p.open("root", unix.O_PATH) }

// OpenWorkingDir opens the process's working folder, as an O_PATH descriptor.
func (p Process) OpenWorkingDir() (*os.File, error) { return p.open("cwd", unix.O_PATH) }

// Namespace returns the inode number that identifies a namespace of the process, such as "pid" or "net".
func (p Process) Namespace(kind string) (uint64, error) {
	stat, err := p.statTarget("ns/" + kind)
	return stat.Ino, err
}

// OpenNamespace opens a namespace of the process, for setns.
func (p Process) OpenNamespace(kind string) (*os.File, error) {
	return p.open("ns/"+kind, unix.O_RDONLY)
}

// CommandLine returns the arguments within the first limit bytes, or nil if the process has none. It can hang.
func (p Process) CommandLine(limit int) ([]string, error) {
	text, err := p.read("cmdline", limit)
	// A process that sets its title pads it with zeros.
	text = strings.TrimRight(text, "\x00")
	if err != nil || text == "" {
		return nil, err
	}
	return strings.Split(text, "\x00"), nil
}

// Environ returns the variables within the first limit bytes of the environment that exec laid out.
// It lacks what setenv has added since. It can hang.
func (p Process) Environ(limit int) ([]string, error) {
	text, err := p.read("environ", limit)
	if err != nil {
		return nil, err
	}
	if text == "" {
		return []string{}, nil // To os/exec, nil would mean the caller's own environment.
	}
	return strings.Split(strings.TrimSuffix(text, "\x00"), "\x00"), nil
}

// Auxv returns the auxiliary vector: pairs of words, each a type and a value.
func (p Process) Auxv() ([]byte, error) {
	text, err := p.read("auxv", NoLimit)
	return []byte(text), err
}

// OpenMemory opens the memory of the process for reading by address, which does not stop the process. Reads can hang.
//
// process_vm_readv is faster, but it pins pages, which makes the process copy any that it shares with its forks.
func (p Process) OpenMemory() (*os.File, error) { return p.open("mem", unix.O_RDONLY) }

// PIDs lists all processes. It returns none if /proc cannot be listed.
func PIDs() []int { return ids(procfs.AllProcs()) }

// Threads lists the IDs of a process's threads. A process that is gone has none.
func Threads(pid int) []int { return ids(procfs.AllThreads(pid)) }

func ids(procs procfs.Procs, _ error) []int {
	pids := make([]int, len(procs))
	for i, p := range procs {
		pids[i] = p.PID
	}
	return pids
}

// ChildrenByParent maps each PID to its children, without the zombies. It reads the stat of every process.
func ChildrenByParent() map[int][]int {
	children := make(map[int][]int)
	for _, pid := range PIDs() {
		if stat, err := Of(pid).Stat(); err == nil && stat.State != zombie {
			children[stat.Parent] = append(children[stat.Parent], pid)
		}
	}
	return children
}
