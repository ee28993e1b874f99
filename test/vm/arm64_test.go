//go:build long

package vm_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
)

// The guest has a compiler of its own, so the tests need no rehearsal.
func TestArm64(t *testing.T) {
	qemu := []string{
		testenv.Program(t, "qemu-system-aarch64"), "-accel", "tcg,thread=single", "-machine", "virt",
		// It signs return addresses, by a quicker method than the architecture's.
		"-cpu", "max,pauth-impdef=on,sve=off,sme=off",
	}
	system, root := testenv.Arm64(t), testenv.Root(t)
	dir, cache := filepath.Join(root, *guestPackage), filepath.Join(system, "cache")

	t.Setenv("GOARCH", "arm64")
	binary := build(t, dir, "test", "-c")
	memphase := build(t, filepath.Join(root, "cmd/memphase"), "build", "-buildvcs=false")
	job := fmt.Sprintf("cd %s && PATH=/usr/bin:/bin CC=gcc CI=true MEMPHASE_CACHE=%s /guest.test -test.v -test.short -test.run %s -test.timeout %s",
		quote(dir), quote(cache), quote(*guestRun), guestTimeout)
	job += fmt.Sprintf(" && cd /tmp && PATH=%s/python314/bin:/bin memphase demo >demo 2>&1; status=$?; cat demo; [ $status = 0 ] && grep -q ^LEAK demo", quote(cache))

	image := writeInitramfs(t, func(r *initramfs) {
		r.graft(filepath.Join(system, "root"), "/")
		r.add("/bin/sh", unix.S_IFLNK|0o777, 0, []byte("busybox"))
		r.copyAs("testdata/init.sh", "/init")
		r.add("/job", unix.S_IFREG|0o644, 0, []byte(job))
		r.copyAs(binary, "/guest.test")
		r.copyAs(memphase, "/bin/memphase")
		r.copy(filepath.Join(root, "go.mod"))
		r.copyTree(dir)
		r.copyTree(filepath.Join(root, "test/standin"))
		r.graft(cache, cache, "mamba", "share", "man", "terminfo", "site-packages", "test", "ensurepip", "idlelib", "lib2to3", "tkinter")
		r.linked = nil
	})
	if problem := judge(boot(t, qemu, "ttyAMA0", filepath.Join(system, "vmlinuz"), image), "6.12"); problem != "" {
		t.Error(problem)
	}
}

// graft is copyTree to another place, which leaves links as they are.
func (r *initramfs) graft(root, onto string, skip ...string) {
	check(r.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch to := filepath.Join(onto, strings.TrimPrefix(path, root)); {
		case err == nil && entry.IsDir() && slices.Contains(skip, entry.Name()):
			return fs.SkipDir
		case err != nil || entry.IsDir():
			return err
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(path)
			r.add(to, unix.S_IFLNK|0o777, 0, []byte(target))
			return err
		default:
			r.copyAs(path, to)
			return nil
		}
	}))
}
