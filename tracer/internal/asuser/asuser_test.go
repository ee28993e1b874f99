package asuser_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer/internal/asuser"
)

func TestReadsOnlyWhatTheUserCould(t *testing.T) {
	testenv.NeedRoot(t)
	const uid, group, limit = 61234, 61235, 100
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "memphase-asuser")
	must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(os.Chmod(dir, 0o755))
	in := func(name string) string { return filepath.Join(dir, name) }
	write := func(name string, mode os.FileMode, owner, group int) {
		must(os.WriteFile(in(name), []byte("text"), mode))
		must(os.Chown(in(name), owner, group))
	}
	write("own", 0o600, uid, 0)
	write("group's", 0o640, 0, group)
	write("root's", 0o640, 0, 0)
	must(os.Mkdir(in("closed"), 0o700))
	write("closed/open", 0o644, 0, 0)
	must(os.Symlink(in("root's"), in("link")))
	must(os.Symlink(in("own"), in("good link")))
	must(syscall.Mkfifo(in("fifo"), 0o666))
	must(os.WriteFile(in("large"), make([]byte, limit+1), 0o644))

	job := exec.Command("sleep", "600")
	job.Dir, job.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{group}}}
	must(job.Start())
	t.Cleanup(func() { _, _ = job.Process.Kill(), job.Wait() })

	process := asuser.Process{PID: job.Process.Pid, UID: uid}

	for name, want := range map[string]string{
		in("own"): "text", "own": "text", in("group's"): "text", in("good link"): "text",
		in("root's"): "", in("closed/open"): "", in("link"): "", in("fifo"): "", in("large"): "", dir: "",
		"/dev/zero": "", "/proc/self/cmdline": "", "/proc/self/root" + in("own"): "",
	} {
		if data, _, err := process.ReadFile(name, limit); string(data) != want {
			t.Errorf("read %q from %s (%v), want %q", data, name, err, want)
		}
	}
	if _, _, err := (asuser.Process{PID: process.PID, UID: uid + 1}).ReadFile(in("own"), limit); err == nil {
		t.Error("read for another user's process")
	}

	// A link is followed within the process's own root.
	shell, err := os.ReadFile(testenv.Program(t, "busybox"))
	must(err)
	must(os.WriteFile(in("sleep"), shell, 0o755))
	must(os.Symlink("/own", in("inner link")))
	jailed := exec.Command("/sleep", "600")
	jailed.SysProcAttr = &syscall.SysProcAttr{Chroot: dir, Credential: job.SysProcAttr.Credential}
	must(jailed.Start())
	t.Cleanup(func() { _, _ = jailed.Process.Kill(), jailed.Wait() })
	for name, want := range map[string]string{"/inner link": "text", "/good link": "", "/../../etc/passwd": ""} {
		if data, _, err := (asuser.Process{PID: jailed.Process.Pid, UID: uid}).ReadFile(name, 1<<20); string(data) != want {
			t.Errorf("in a root of its own, read %q from %s (%v), want %q", data, name, err, want)
		}
	}

	// A service may lack the capabilities to become anyone. The thread ends with this goroutine.
	write("public", 0o644, 0, 0)
	must(os.Symlink(in("closed/open"), in("way round")))
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		header, caps := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &caps[0])
		caps[0].Effective &^= 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
		if err := errors.Join(err, unix.Capset(&header, &caps[0])); err != nil {
			t.Error(err)
		}
		for name, want := range map[string]string{in("public"): "text", "public": "text", in("own"): "", in("root's"): "", in("closed/open"): "", in("way round"): ""} {
			if data, _, err := process.ReadFile(name, limit); string(data) != want {
				t.Errorf("without CAP_SETUID, read %q from %s (%v), want %q", data, name, err, want)
			}
		}
	}()
	<-done

	// The thread gets its rights back, and no other ever lost them.
	if data, _, err := (asuser.Process{PID: os.Getpid()}).ReadFile(in("root's"), limit); string(data) != "text" {
		t.Errorf("root cannot read its own file: %v", err)
	}
	_, err = os.ReadFile(in("own"))
	must(err)
}
