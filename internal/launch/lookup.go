package launch

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// defaultPath is what execvp searches when PATH is unset.
const defaultPath = "/bin:/usr/bin"

var errNotFound = errors.New("command not found")

// An ExecError reports a command that could not be run.
type ExecError struct {
	Name string
	Err  error
}

func (e *ExecError) Error() string {
	return fmt.Sprintf("run %q: %v", e.Name, e.Err)
}

func (e *ExecError) Unwrap() error { return e.Err }

// ExitCode returns the status that env(1) would exit with: 127 if the command
// was not found, and 126 if it could not be executed.
func (e *ExecError) ExitCode() int {
	if errors.Is(e.Err, errNotFound) || errors.Is(e.Err, unix.ENOENT) {
		return 127
	}
	return 126
}

// lookPath finds a command as execvp does. exec.LookPath would search this
// process's PATH, and cannot tell a missing file from a forbidden one.
func (u *User) lookPath(name string) (string, error) {
	if name == "" {
		return "", errNotFound
	}
	if strings.Contains(name, "/") {
		return name, checkExecutable(name)
	}
	dirs, ok := u.lookupEnv("PATH")
	if !ok {
		dirs = defaultPath
	}
	reason := errNotFound
	for dir := range strings.SplitSeq(dirs, ":") {
		path := cmp.Or(dir, ".") + "/" + name
		err := checkExecutable(path)
		if err == nil {
			return path, nil
		}
		// A directory that cannot be searched is no evidence of the command.
		if errors.Is(err, unix.EACCES) && unix.Stat(path, new(unix.Stat_t)) == nil {
			reason = unix.EACCES
		}
	}
	return "", reason
}

func checkExecutable(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return unix.EACCES
	}
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}
