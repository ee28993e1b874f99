// Package asuser reads files that a traced process has named, with no more rights than its user has.
package asuser

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// ReadFile reads a regular file of up to limit bytes, as the process with some PID sees
// it. uid is the process's real user, which guards against a PID that has been used again.
// It waits for the file system.
func ReadFile(pid, uid int, name string, limit int64) (data []byte, info os.FileInfo, err error) {
	proc, err := os.Open(fmt.Sprint("/proc/", pid))
	if err != nil {
		return nil, nil, err
	}
	defer proc.Close()
	user, err := userOf(proc)
	if err != nil {
		return nil, nil, err
	}
	if user.uid != uid {
		return nil, nil, fmt.Errorf("process %d is now of another user", pid)
	}

	start, resolve := "root", uint64(unix.RESOLVE_IN_ROOT)
	if !path.IsAbs(name) {
		start, resolve = "cwd", unix.RESOLVE_BENEATH
	}
	folder, err := unix.Openat(int(proc.Fd()), start, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(folder)

	err = user.do(func() (err error) {
		data, info, err = read(folder, name, resolve|unix.RESOLVE_NO_MAGICLINKS, limit)
		return err
	})
	return data, info, err
}

func read(folder int, name string, resolve uint64, limit int64) ([]byte, os.FileInfo, error) {
	open := func(flags uint64) (*os.File, os.FileInfo, error) {
		fd, err := unix.Openat2(folder, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve})
		if err != nil {
			return nil, nil, &os.PathError{Op: "open", Path: name, Err: err}
		}
		file := os.NewFile(uintptr(fd), name)
		info, err := file.Stat()
		if err == nil && (!info.Mode().IsRegular() || info.Size() > limit) {
			err = fmt.Errorf("%s is no regular file of up to %d bytes", name, limit)
		}
		if err != nil {
			return nil, nil, errors.Join(err, file.Close())
		}
		return file, info, nil
	}
	// To open a device can set it going, so the first look opens nothing.
	file, _, err := open(unix.O_PATH)
	if err != nil {
		return nil, nil, err
	}
	_ = file.Close()
	file, info, err := open(unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	// Those in /proc/self would be memphase's own, but have no size.
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, info, err
}
