//go:build long

package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

// Without privileges, Apptainer mounts its image within a user namespace, and the mount refuses all who are outside it.
func TestApptainer(t *testing.T) {
	tools, python, cache := testenv.Apptainer(t), testenv.Python(t, "3.11"), testenv.Cache(t)
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	check(t, os.WriteFile(filepath.Join(root, "libcuda.so.1"), driverLibrary(t), 0o755))
	for _, folder := range []string{"usr", "etc", "proc", "sys", "dev", "tmp"} {
		check(t, os.Mkdir(filepath.Join(root, folder), 0o755))
	}
	for _, name := range []string{"bin", "lib", "lib64"} {
		check(t, os.Symlink("usr/"+name, filepath.Join(root, name)))
	}
	start(t, exec.Command("cp", "-a", filepath.Dir(filepath.Dir(python)), filepath.Join(root, "python"))).wantStatus(0)
	start(t, exec.Command(filepath.Join(tools, "mksquashfs"), root, image, "-noD", "-noF", "-root-mode", "755")).wantStatus(0)

	user := sudotest.New(t, sudotest.Passwordless)
	installed := user.Install(binary)
	user.Expose(cache, filepath.Dir(image))
	// Most machines let anyone open the device. This node is only in the user's mount namespace.
	device := filepath.Join(user.Home, "fuse")
	check(t, unix.Mknod(device, unix.S_IFCHR, int(unix.Mkdev(10, 229))))
	check(t, os.Chmod(device, 0o666))
	check(t, unix.Mount(device, "/dev/fuse", "", unix.MS_BIND, ""))

	for _, command := range [][]string{{"sudo", installed}, {installed}} {
		job := start(t, user.Command("env", "PATH="+tools+":/usr/bin:/bin", "apptainer", "exec", "--no-home", "--bind", "/usr", image,
			"/python/bin/python", "-c", driverUser, "/libcuda.so.1"))
		wantDriverSeen(t, user, job, command...)
	}
}
