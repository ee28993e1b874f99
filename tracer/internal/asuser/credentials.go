package asuser

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// A user is the credentials that files are checked against.
type user struct {
	uid, gid int
	groups   []int
}

func userOf(process proc.Process) (user, error) {
	status, err := process.Status()
	return user{status.UID, status.GID, status.Groups}, err
}

var errCannotBecome = errors.New("cannot become user")

// do calls f with the user's rights to files, and no capabilities.
// That takes CAP_SETUID and CAP_SETGID, unless the user is our own.
func (u user) do(f func() error) (err error) {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if err := unix.Capget(&header, &caps[0]); err != nil {
		return err
	}
	own := user{uid: unix.Geteuid(), gid: unix.Getegid()}
	if own.groups, err = unix.Getgroups(); err != nil {
		return err
	}
	defer func() {
		// A thread that cannot get its rights back must serve no other goroutine.
		// To become our own user takes capabilities, and to cease to be root costs some.
		if stuck := errors.Join(unix.Capset(&header, &caps[0]), own.become(), unix.Capset(&header, &caps[0])); stuck != nil {
			err = stuck
		} else {
			runtime.UnlockOSThread()
		}
	}()

	if err := u.become(); err != nil {
		return fmt.Errorf("%w %d: %w", errCannotBecome, u.uid, err)
	}
	none := caps
	none[0].Effective, none[1].Effective = 0, 0
	if err := unix.Capset(&header, &none[0]); err != nil {
		return err
	}
	return f()
}

// become uses the bare system calls, which change only the calling thread.
func (u user) become() error {
	if groups, err := unix.Getgroups(); err != nil || !slices.Equal(groups, u.groups) {
		if err := unix.Setgroups(u.groups); err != nil {
			return err
		}
	}
	// These two never fail, and return the earlier ID.
	_, _ = unix.SetfsgidRetGid(u.gid)
	_, _ = unix.SetfsuidRetUid(u.uid)
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if gid != u.gid || uid != u.uid {
		return unix.EPERM
	}
	return nil
}
