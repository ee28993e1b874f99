// Package fusetest has a file system that can stop answering, as NFS does when its server is gone.
package fusetest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/memphase/memphase/internal/testenv"
)

// longestHang ends one that a test has not. Whatever waits for the file system cannot be killed.
const longestHang = 90 * time.Second

// A File is the only one on a file system of its own. Nothing is cached of it but its pages.
type File struct {
	Path string

	gate    atomic.Pointer[chan struct{}]
	waiting atomic.Int32
}

// Mount serves a file until the test ends.
func Mount(t *testing.T, name string, contents []byte) *File {
	return MountAs(t, 0, 0, t.TempDir(), name, contents)
}

// MountAs is Mount for a user, at a folder. The kernel lets nobody else use the file, not even root.
func MountAs(t *testing.T, uid, gid int, folder, name string, contents []byte) *File {
	testenv.NeedRoot(t)
	f := &File{Path: filepath.Join(folder, name)}
	root := new(fs.Inode)
	owner := []string{fmt.Sprint("user_id=", uid), fmt.Sprint("group_id=", gid)}
	options := &fs.Options{
		MountOptions: fuse.MountOptions{DirectMountStrict: true, MaxBackground: 64, Options: owner},
		OnAdd: func(ctx context.Context) {
			file := &node{MemRegularFile: fs.MemRegularFile{Data: contents, Attr: fuse.Attr{Mode: 0o755}}, file: f}
			root.AddChild(name, root.NewPersistentInode(ctx, file, fs.StableAttr{}), false)
		},
	}
	server, err := fuse.NewServer(fs.NewNodeFS(root, options), folder, &options.MountOptions)
	if os.IsNotExist(err) || os.IsPermission(err) {
		testenv.Missing(t, "needs FUSE: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	go server.Serve()
	// This opens a file there, which only the owner may.
	if uid == os.Geteuid() {
		if err := server.WaitMount(); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		if server.Unmount() != nil {
			_ = syscall.Unmount(folder, syscall.MNT_DETACH)
		}
	})
	return f
}

// Hang makes every open, read and stat wait until resume is called, or the test ends.
func (f *File) Hang(t *testing.T) (resume func()) {
	gate := make(chan struct{})
	f.gate.Store(&gate)
	resume = sync.OnceFunc(func() { close(gate) })
	time.AfterFunc(longestHang, resume)
	t.Cleanup(resume)
	return resume
}

// Waiting returns how many requests are being kept waiting.
func (f *File) Waiting() int { return int(f.waiting.Load()) }

func (f *File) wait() {
	if gate := f.gate.Load(); gate != nil {
		f.waiting.Add(1)
		<-*gate
		f.waiting.Add(-1)
	}
}

type node struct {
	fs.MemRegularFile
	file *File
}

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.file.wait()
	return n.MemRegularFile.Open(ctx, flags)
}

func (n *node) Getattr(ctx context.Context, handle fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.file.wait()
	return n.MemRegularFile.Getattr(ctx, handle, out)
}

func (n *node) Read(ctx context.Context, handle fs.FileHandle, data []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n.file.wait()
	return n.MemRegularFile.Read(ctx, handle, data, offset)
}
