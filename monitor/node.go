package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/memphase/memphase/monitor/internal/archive"
	"github.com/memphase/memphase/tracer"
)

// Node traces the processes that a selector picks, now or later. Each job gets a
// recording, and all of them together take at most maxDisk bytes.
func (m *Monitor) Node(ctx context.Context, selector tracer.Selector, maxDisk int64) error {
	if !tracer.Privileged() {
		// The tracer says what is missing, and no folder is left behind.
		return m.withSession(nil, func(*session) error { return nil })
	}
	selector.LeaveJobLimit()
	path := cmp.Or(m.Output, ".")
	folder, err := m.openArchive(path, maxDisk)
	if err != nil {
		return err
	}
	defer folder.Close()

	return m.withSession(folder, func(s *session) error {
		if err := s.tracer.Watch(selector); err != nil {
			return err
		}
		tuneOwnProcess()
		if err := m.signalReadyWithoutStalling(); err != nil {
			return err
		}
		s.console.Say("tracing %s, into %s; Ctrl-C stops", &selector, path)
		jobs := newSorter(s.loop, folder, s.console)
		err := s.trace(ctx, jobs.route, func() bool {
			jobs.finish((*job).ended)
			folder.KeepWithinLimit()
			return true
		})
		jobs.finishAll()
		// A service that has given way is to be started again.
		err = errors.Join(err, s.guard.Reason())
		if count := folder.Incomplete(); count > 0 {
			err = errors.Join(err, fmt.Errorf("%d of the recordings are missing or incomplete; see above", count))
		}
		return err
	})
}

func (m *Monitor) openArchive(path string, maxDisk int64) (*archive.Archive, error) {
	return archive.Open(archive.Config{Path: path, Host: m.host(), Limit: maxDisk, FileLimit: m.trimSize(), Own: m.own, Console: m.console()})
}
