//go:build !cgo

package launch

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Of the signals that were ignored at the start, the Go runtime remembers two.
var ignored = map[unix.Signal]bool{
	unix.SIGHUP: signal.Ignored(unix.SIGHUP),
	unix.SIGINT: signal.Ignored(unix.SIGINT),
}

func ignoredAtStart(sig unix.Signal) bool { return ignored[sig] }

// A catcher receives signals with no word of their sender. While a key could
// have raised one, it assumes that a key did.
type catcher struct {
	signals chan os.Signal
}

func newCatcher() (*catcher, error) {
	return &catcher{make(chan os.Signal, len(relayed))}, nil
}

func (c *catcher) catch(sig unix.Signal) {
	signal.Notify(c.signals, sig)
}

func (c *catcher) deliveries(yield func(delivery) bool) {
	for s := range c.signals {
		sig, _ := s.(unix.Signal)
		hasKey := sig == unix.SIGINT || sig == unix.SIGQUIT
		if !yield(delivery{signal: sig, terminal: hasKey && inForeground()}) {
			return
		}
	}
}
