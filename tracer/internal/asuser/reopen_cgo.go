package asuser

// #include "reopen.h"
import "C"

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reopen has a process of the user's open a file anew, if need be from within a user namespace. It waits for the file system.
func (u user) reopen(file, namespace *os.File) (*os.File, Stat, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, Stat{}, err
	}
	defer unix.Close(ends[0])
	theirs := os.NewFile(uintptr(ends[1]), C.REOPEN_NAME)

	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{C.REOPEN_NAME}, Env: []string{}, Dir: "/", ExtraFiles: []*os.File{file, namespace, theirs}}
	for _, id := range append([]int{u.uid, u.gid}, u.groups...) {
		cmd.Args = append(cmd.Args, strconv.Itoa(id))
	}
	// The message says how it went, and waits in the socket.
	_ = cmd.Run()
	theirs.Close()

	var reply C.struct_reopened
	rights := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(ends[0], unsafe.Slice((*byte)(unsafe.Pointer(&reply)), unsafe.Sizeof(reply)), rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	headers, _ := unix.ParseSocketControlMessage(rights[:size]) // The kernel has made them.
	if err != nil || len(headers) == 0 {
		return nil, Stat{}, errors.Join(os.ErrPermission, err)
	}
	descriptors, err := unix.ParseUnixRights(&headers[0])
	if err != nil {
		return nil, Stat{}, err
	}
	// With the flag, the file would be polled, which its file system would be asked about.
	_ = unix.SetNonblock(descriptors[0], false)
	return os.NewFile(uintptr(descriptors[0]), file.Name()), Stat{uint64(reply.device), uint64(reply.inode), int64(reply.size), int64(reply.written)}, nil
}
