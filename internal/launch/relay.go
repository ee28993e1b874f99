package launch

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// relayed are the signals that people and schedulers send to a job.
var relayed = []unix.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT,
	unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM,
}

// A delivery is one signal that this process received.
type delivery struct {
	signal   unix.Signal
	terminal bool // raised by the terminal, not by a process
	sender   int  // 0 if unknown
}

// A relay passes this process's signals on to the job.
type relay struct {
	*catcher
}

// newRelay must be called before the fork. It leaves each signal as the job
// should inherit it: a caught one reverts to its default, an ignored one stays.
func newRelay() (relay, error) {
	c, err := newCatcher()
	if err != nil {
		return relay{}, err
	}
	for _, sig := range relayed {
		if ignoredAtStart(sig) {
			signal.Ignore(sig)
		} else {
			c.catch(sig)
		}
	}
	// A reader that leaves our stderr must not cost the job's status.
	if ignoredAtStart(unix.SIGPIPE) {
		signal.Ignore(unix.SIGPIPE)
	} else {
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	}
	return relay{c}, nil
}

// start relays signals for the rest of this process's life. The pidfd keeps
// them from a stranger that is given the job's PID.
func (r relay) start(pid, pidfd int) {
	// The job may handle a signal that it was born ignoring.
	for _, sig := range relayed {
		if ignoredAtStart(sig) {
			r.catch(sig)
		}
	}
	go func() {
		for d := range r.deliveries {
			if !d.knownTo(pid) {
				_ = unix.PidfdSendSignal(pidfd, d.signal, nil, 0) // fails once the job has ended
			}
		}
	}()
}

// knownTo reports whether the job sent the signal, or has a copy of its own.
func (d delivery) knownTo(job int) bool {
	if !d.terminal {
		return d.sender == job
	}
	// The terminal signals its whole foreground group, except that a hangup
	// goes to the session's leader alone.
	if sid, _ := unix.Getsid(0); d.signal == unix.SIGHUP && sid == os.Getpid() {
		return false
	}
	group, _ := unix.Getpgid(job)
	return group == unix.Getpgrp()
}
