package sudotest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// Expose lets the user reach directories, such as a Python environment in
// root's home, at their usual paths and read-only.
//
// It covers each closed directory on the way with an empty one. Whatever else
// was in there is hidden, from the test too, so call it once, after Install.
func (u *User) Expose(dirs ...string) {
	u.t.Helper()
	sources := make([]string, len(dirs))
	for i, dir := range dirs {
		f, err := os.Open(dir)
		check(u.t, err)
		defer f.Close()
		sources[i] = fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	}
	for i, dir := range dirs {
		u.openWayTo(filepath.Dir(dir))
		if _, err := os.Stat(dir); err != nil {
			check(u.t, os.Mkdir(dir, 0o755))
			bind(u.t, sources[i], dir)
			check(u.t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		}
	}
}

// openWayTo makes a directory and its ancestors searchable by anyone.
func (u *User) openWayTo(dir string) {
	u.t.Helper()
	if parent := filepath.Dir(dir); parent != dir {
		u.openWayTo(parent)
	}
	if info, err := os.Stat(dir); err != nil {
		check(u.t, os.Mkdir(dir, 0o755))
		check(u.t, os.Chmod(dir, 0o755))
	} else if info.Mode()&0o001 == 0 {
		mountTemp(u.t, dir)
	}
}

// enterNamespace gives this goroutine, and the processes it starts, mounts of
// their own. The thread is never unlocked, so no other goroutine inherits it.
func enterNamespace(t testing.TB) {
	t.Helper()
	runtime.LockOSThread()
	check(t, os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS)))
	check(t, os.NewSyscallError("mount", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")))
}

func mountTemp(t testing.TB, dir string) {
	t.Helper()
	mount(t, "tmpfs", dir, "tmpfs", 0, "mode=755")
}

func bind(t testing.TB, source, target string) {
	t.Helper()
	mount(t, source, target, "", unix.MS_BIND, "")
}

func mount(t testing.TB, source, target, fstype string, flags uintptr, options string) {
	t.Helper()
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		t.Fatalf("sudotest: mount %s: %v", target, err)
	}
	// The main thread, if this is it, outlives its goroutine, and is what
	// /proc/self shows to later tests.
	t.Cleanup(func() { check(t, unix.Unmount(target, unix.MNT_DETACH)) })
}
