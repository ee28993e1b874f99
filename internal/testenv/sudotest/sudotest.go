// Package sudotest runs commands as a throwaway user who has the real sudo.
//
// The account exists only in a private mount namespace, so the machine's own
// accounts and sudoers are never changed.
package sudotest

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

const (
	// Name is the user's login name.
	Name = "sudotest"
	// Password is what sudo accepts from the user.
	Password = "throwaway"

	passwordHash = "$6$sudotest$Q3O.9U3MNK7MelHFtzXQw7xgkB7Ve8pdjjARcpicZWbpLrWwQCr2eAo.00IYQJlU9uLggmRO/HR4qbpSOwyIz."
)

// Rights say what sudo allows the user.
type Rights string

// The rights are lines of sudoers.
const (
	NoRights     Rights = ""
	WithPassword Rights = Name + " ALL=(ALL:ALL) ALL"
	Passwordless Rights = Name + " ALL=(ALL:ALL) NOPASSWD: ALL"
)

// defaults are Debian's, less anything that leaves a trace on the machine.
const defaults = `Defaults env_reset, use_pty, secure_path="/usr/sbin:/usr/bin:/sbin:/bin"
Defaults !fqdn, !lecture, !syslog, !mail_no_user, timestamp_timeout=0, timestampdir=%q
root ALL=(ALL:ALL) ALL
`

// A User is an account that lasts for one test.
type User struct {
	UID, GID int
	Group    int    // a supplementary group
	Home     string // the user's own, and where commands start
	Env      []string

	t   testing.TB
	dir string
}

// New creates the user. The lines of sudoers, if any, follow the defaults, which
// are Debian's: "Defaults !use_pty", for example.
//
// The namespace is that of the calling goroutine. Use the user and start its
// commands on that goroutine only: in a subtest, call New again.
func New(t testing.TB, rights Rights, sudoers ...string) *User {
	t.Helper()
	testenv.NeedRoot(t)
	if _, err := exec.LookPath("sudo"); err != nil {
		testenv.Missing(t, "sudo is not installed")
	}

	// The user may be unable to reach TMPDIR, and cannot enter t.TempDir.
	dir, err := os.MkdirTemp("/tmp", "sudotest")
	check(t, err)
	t.Cleanup(func() { check(t, os.Remove(dir)) })

	id := unusedID()
	u := &User{UID: id, GID: id, Group: id + 1, Home: filepath.Join(dir, "home"), t: t, dir: dir}
	u.Env = []string{"HOME=" + u.Home, "USER=" + Name, "PATH=" + u.Home + "/bin:/usr/bin:/bin"}

	enterNamespace(t)
	mountTemp(t, dir)
	for _, path := range []string{u.Home, filepath.Join(u.Home, "bin")} {
		check(t, os.Mkdir(path, 0o700))
		check(t, os.Chown(path, u.UID, u.GID))
	}

	policy := fmt.Sprintf(defaults, filepath.Join(dir, "timestamps"))
	for _, line := range append(sudoers, string(rights)) {
		policy += line + "\n"
	}
	u.replace("/etc/sudoers", 0o440, policy)
	u.replace("/etc/passwd", 0o644, fmt.Sprintf(
		"root:x:0:0::/root:/bin/sh\n%s:x:%d:%d::%s:/bin/sh\n", Name, u.UID, u.GID, u.Home))
	u.replace("/etc/group", 0o644, fmt.Sprintf(
		"root:x:0:\n%[1]s:x:%[2]d:\n%[1]s-lab:x:%[3]d:%[1]s\n", Name, u.GID, u.Group))
	u.replace("/etc/shadow", 0o600, fmt.Sprintf(
		"root:*:1::::::\n%s:%s:1::::::\n", Name, passwordHash))
	return u
}

// Command prepares a command that runs as the user, at home, with u.Env, in a
// session of its own and so with no terminal. The name is looked up on the
// test's PATH, not the user's.
func (u *User) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), name, args...)
	cmd.Dir = u.Home
	cmd.Env = append(cmd.Env, u.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true,
		Credential: &syscall.Credential{
			Uid:    uint32(u.UID),
			Gid:    uint32(u.GID),
			Groups: []uint32{uint32(u.GID), uint32(u.Group)},
		},
	}
	return cmd
}

// Install copies a program into a directory that is on the user's PATH but not
// on sudo's, and returns the copy's path.
func (u *User) Install(program string) string {
	u.t.Helper()
	content, err := os.ReadFile(program)
	check(u.t, err)

	// A child that another test forks meanwhile would hold the file open for
	// writing, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(u.Home, "bin", filepath.Base(program))
	writeFile(u.t, path, 0o755, content)
	return path
}

// replace mounts new content over a system file.
func (u *User) replace(path string, mode os.FileMode, content string) {
	u.t.Helper()
	source := filepath.Join(u.dir, filepath.Base(path))
	writeFile(u.t, source, mode, []byte(content))
	bind(u.t, source, path)
}

func unusedID() int {
	for id := 47000; ; id++ {
		if _, err := user.LookupId(strconv.Itoa(id)); err != nil {
			return id
		}
	}
}

// writeFile is os.WriteFile whatever the umask.
func writeFile(t testing.TB, path string, mode os.FileMode, content []byte) {
	t.Helper()
	check(t, os.WriteFile(path, content, mode))
	check(t, os.Chmod(path, mode))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal("sudotest:", err)
	}
}
