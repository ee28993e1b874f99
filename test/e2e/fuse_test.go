package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/fusetest"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

// driverUser says its PID once it has loaded a driver, and allocates 3 MiB on line 5 once it is resumed.
const driverUser = `import ctypes, os, sys
driver = ctypes.CDLL(sys.argv[1])
print("loaded", os.getpid(), flush=True)
input()
driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_size_t()), 3 << 20)`

func driverLibrary(t *testing.T) []byte {
	driver, err := os.ReadFile(testenv.CompileC(t, "../../tracer/testdata/driver.c", "-Wall", "-Werror", "-shared", "-fPIC"))
	check(t, err)
	return driver
}

func pidOfDriverUser(job *process) string {
	job.awaitOutput("loaded")
	return strings.Fields(job.lastLine())[1]
}

// wantDriverSeen runs memphase, by a command of the user's, on a driverUser.
func wantDriverSeen(t *testing.T, user *sudotest.User, job *process, command ...string) {
	t.Helper()
	pid := pidOfDriverUser(job)
	run := func(args ...string) *process {
		return start(t, user.Command(command[0], slices.Concat(command[1:], args)...))
	}
	if command[0] == "sudo" {
		wantText(t, &run("check", "--duration", "0", pid).wantStatus(0).stdout, "CPython 3.11", "libcuda.so.1")
	}
	recording, ready := filepath.Join(user.Home, pid+".db"), filepath.Join(user.Home, pid+".ready")
	tracer := run("attach", "-o", recording, "--ready-file", ready, pid)
	tracer.await("it was ready", func() bool { return exists(ready) })
	job.resume()
	if said := tracer.wantStatus(0).stderr.String(); strings.Contains(said, "PARTLY SEEN") || strings.Contains(said, "cannot probe") {
		t.Error(said)
	}
	if got := readReport(t, recording).main(t).layer("cuda-driver").Peak; got != 3<<20 {
		t.Errorf("the driver's peak is %d", got)
	}
}

func TestLibraryOnUsersFUSEMount(t *testing.T) {
	driver, python, cache := driverLibrary(t), testenv.Python(t, "3.11"), testenv.Cache(t)
	setpriv := testenv.Program(t, "setpriv")
	user := sudotest.New(t, sudotest.Passwordless)
	installed, folder := user.Install(binary), filepath.Join(user.Home, "image")
	user.Expose(cache)
	check(t, os.Mkdir(folder, 0o755))
	library := fusetest.MountAs(t, user.UID, user.GID, folder, "libcuda.so.1", driver)
	startJob := func() *process { return start(t, user.Command(python, "-c", driverUser, library.Path)) }

	job := startJob()
	// Root may not become the user.
	bound := []string{setpriv, "--bounding-set", "-setuid,-setgid", installed}
	checked := start(t, user.Command("sudo", slices.Concat(bound, []string{"check", "--duration", "0", pidOfDriverUser(job)})...))
	wantFirstLine(t, &checked.wantStatus(0).stdout, "FUSE", "CAP_SETUID", "without sudo")
	attached := start(t, user.Command("sudo", slices.Concat(bound, []string{"attach", "--duration", "10ms", job.pid()})...))
	wantText(t, &attached.wantStatus(0).stderr, "PARTLY SEEN")

	wantDriverSeen(t, user, job, "sudo", installed)
	wantDriverSeen(t, user, startJob(), installed)
}
