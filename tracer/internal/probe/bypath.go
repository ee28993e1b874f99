package probe

import (
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/asuser"
)

// A ReplacedError means that a mapped file is no longer at its path, which is the only way to it without privileges.
type ReplacedError struct{ Name string }

func (e ReplacedError) Error() string { return e.Name + " is no longer the file at its path" }

// openByPath opens a mapped file with no more rights than the process's user has.
func openByPath(pid int, m proc.Mapping) (*asuser.Mapped, error) {
	replaced := ReplacedError{path.Base(strings.TrimSuffix(m.Path, proc.DeletedSuffix))}
	status, err := proc.Of(pid).Status()
	if err != nil {
		return nil, err
	}
	file, err := asuser.Process{PID: pid, UID: status.UID}.Open(m.Path)
	if os.IsNotExist(err) {
		return nil, replaced
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", replaced.Name, err)
	}
	// On overlayfs and btrfs, the mappings have another device than stat gives.
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Ino != m.Inode {
		_ = file.Close() // Nothing was written.
		return nil, replaced
	}
	return asuser.Own(file), nil
}
