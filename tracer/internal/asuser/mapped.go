package asuser

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// A Mapped is a file that a process has mapped. If its file system refuses memphase, as a user's
// FUSE mount does, it is opened and read as the process's user. Its methods wait for the file system.
type Mapped struct {
	file *os.File
	// lender is nil unless the file was opened as that user. namespace is then the process's user namespace.
	lender    *user
	namespace *os.File
}

// A Stat says which file a file is, and when it was written, in nanoseconds.
type Stat struct {
	Device, Inode uint64
	Size, Written int64
}

// Own takes over a file that memphase has opened itself.
func Own(file *os.File) *Mapped { return &Mapped{file: file} }

// OpenMapped is [proc.Process.OpenMapped], with the user's help if need be.
func OpenMapped(pid int, start, end uint64) (*Mapped, error) {
	file, err := proc.Of(pid).OpenMapped(start, end)
	if err == nil {
		return Own(file), nil
	}
	if errors.Is(err, unix.EACCES) {
		if m, err := borrow(pid, start, end); err == nil {
			return m, nil
		}
	}
	return nil, err
}

func borrow(pid int, start, end uint64) (*Mapped, error) {
	// Pinned, so that the user and the file belong to one process.
	process, err := proc.Pin(pid)
	if err != nil {
		return nil, err
	}
	defer process.Close()
	lender, err := userOf(process.Process)
	if err != nil {
		return nil, err
	}
	place, err := process.LocateMapped(start, end)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	namespace, err := process.OpenNamespace("user")
	if err != nil {
		return nil, err
	}
	file, _, err := lender.reopen(place, namespace)
	if err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	return &Mapped{file, &lender, namespace}, nil
}

// File returns the file, to name it to the kernel.
func (m *Mapped) File() *os.File { return m.file }

// Stat asks anew each time.
func (m *Mapped) Stat() (Stat, error) {
	if m.lender != nil {
		again, stat, err := m.lender.reopen(m.file, m.namespace)
		if err != nil {
			return Stat{}, err
		}
		return stat, again.Close()
	}
	var stat unix.Stat_t
	err := unix.Fstat(int(m.file.Fd()), &stat)
	return Stat{stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano()}, err
}

// ReadableBy is [CanRead] for the process that the file was opened for.
func (m *Mapped) ReadableBy(pid int) bool { return m.lender != nil || CanRead(pid, m.file) }

// ReadAt reads the file.
func (m *Mapped) ReadAt(data []byte, offset int64) (int, error) {
	return m.Through(m.file).ReadAt(data, offset)
}

// Through adapts a reader that can need the file's pages, such as the memory of a process.
// The kernel sends no request to a FUSE server for a user whom the server's namespace does not know.
func (m *Mapped) Through(r io.ReaderAt) io.ReaderAt {
	if m.lender == nil {
		return r
	}
	return userReader{m.lender, r}
}

// Close closes the file.
func (m *Mapped) Close() error {
	if m.namespace != nil {
		m.namespace.Close()
	}
	return m.file.Close()
}

type userReader struct {
	user *user
	r    io.ReaderAt
}

func (u userReader) ReadAt(data []byte, offset int64) (n int, err error) {
	read := func() (err error) {
		n, err = u.r.ReadAt(data, offset)
		return err
	}
	// memphase may be the same user, with other groups.
	if err = u.user.do(read); errors.Is(err, errCannotBecome) {
		err = read()
	}
	return n, err
}
