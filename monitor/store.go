package monitor

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

const (
	// maxBacklog bounds the intervals and updates that wait for room on the disk.
	maxBacklog   = 500_000
	retryPeriod  = 2 * time.Second
	digestPeriod = time.Minute
)

// A store writes a recording, and holds back what a full disk does not take.
type store struct {
	console
	path string
	// writer is nil until create succeeds.
	writer *record.Writer
	create func() (*record.Writer, error)

	backlog []record.Update
	size    int
	marks   map[record.ProcessID]record.Sent
	// failure is why the last write failed.
	failure error
	retryAt time.Time
	// abandoned is set once the backlog has overflowed. Sums are wrong after a
	// gap, so the recording then ends where it is.
	abandoned bool

	// earlier is the digest that the recording had when it was reopened.
	earlier    []byte
	digestedAt time.Time
}

func createStore(path string, job record.Job, c console) (*store, error) {
	writer, err := record.Create(path, job)
	switch {
	case errors.Is(err, os.ErrExist):
		return nil, fmt.Errorf("%s already exists: remove it, or choose another name with -o", path)
	case err != nil:
		return nil, fmt.Errorf("%w: choose another place with -o", err)
	}
	return &store{console: c, path: path, writer: writer, digestedAt: time.Now()}, nil
}

// reopenStore goes on with a recording, whose head it returns.
func reopenStore(path string, c console) (*store, *record.Recording, error) {
	earlier, _ := record.ReadDigest(path) // Without it, readers analyse the whole recording.
	writer, head, err := record.Append(path)
	if err != nil {
		return nil, nil, err
	}
	return &store{console: c, path: path, writer: writer, earlier: earlier}, head, nil
}

func (s *store) add(update record.Update) {
	if s.abandoned {
		return
	}
	s.backlog, s.size = append(s.backlog, update), s.size+1+len(update.Intervals)
	if s.failure != nil && s.size > maxBacklog {
		s.backlog, s.abandoned = nil, true
		s.say("%s still cannot be written, so it ends here; diagnosis and spans go on", s.path)
	}
}

func (s *store) write(sent []record.Sent) (err error) {
	if s.writer == nil {
		if s.writer, err = s.create(); err != nil {
			return err
		}
	}
	return s.writer.Write(s.backlog, sent)
}

func (s *store) bytes() int64 {
	if s.writer == nil {
		return 0
	}
	return s.writer.Size()
}

// pendingMarks adds to the marks that are yet to be written, and returns them all.
func (s *store) pendingMarks(moved []record.Sent) []record.Sent {
	for _, mark := range moved {
		if s.marks == nil {
			s.marks = make(map[record.ProcessID]record.Sent)
		}
		s.marks[mark.Process] = mark
	}
	return slices.Collect(maps.Values(s.marks))
}

func (s *store) flush(moved []record.Sent) {
	if s.abandoned {
		return
	}
	sent := s.pendingMarks(moved)
	if time.Now().Before(s.retryAt) {
		return
	}
	err := s.write(sent)
	switch {
	case err != nil && s.failure == nil:
		s.say("%v; new data waits in memory until you make room", err)
	case err == nil && s.failure != nil:
		s.say("%s is being written again, and nothing was lost", s.path)
	}
	if s.failure = err; err != nil {
		s.retryAt = time.Now().Add(retryPeriod)
		return
	}
	s.backlog, s.size, s.marks = nil, 0, nil
}

// digest stores a diagnosis, if the recording has all that it rests on. It is
// only a shortcut for readers, so a failure is no loss.
func (s *store) digest(report *diagnose.Report) {
	if s.failure == nil && s.backlog == nil {
		_ = s.writer.WriteDigest(report.Digest(s.earlier))
		s.digestedAt = time.Now()
	}
}

// close returns an error if the recording lacks anything.
func (s *store) close(moved []record.Sent, report *diagnose.Report) error {
	if !s.abandoned {
		s.failure = s.write(s.pendingMarks(moved))
	}
	if s.writer == nil {
		return s.failure
	}
	if s.failure != nil {
		// With no end time, readers know that there was more.
		_ = s.writer.Close(time.Time{})
		return fmt.Errorf("the recording opens, but lacks its end: %w", s.failure)
	}
	s.backlog = nil
	s.digest(report)
	return s.writer.Close(time.Now())
}

func (s *store) remove() error {
	return errors.Join(s.writer.Close(time.Now()), os.Remove(s.path))
}
