package record

import (
	"database/sql"
	"errors"
	"io"
	"os"
	"time"

	"modernc.org/sqlite/vfs"
)

const (
	// commitTime is how long a commit may show no progress before it is taken
	// for that of a killed writer. A wrong guess does no harm.
	commitTime = 100 * time.Millisecond
	// patience bounds the wait for a gap between commits.
	patience = 30 * time.Second
)

// A snapshot reads a recording without locks, so that it cannot hold up the
// writer and needs no permission to write. It works as a seqlock's reader does:
// it looks in short views, and repeats those that a commit overlapped.
type snapshot struct {
	file *os.File
	// db has cached the file as it was at stamp.
	db    *sandbox
	stamp stamp
}

// view calls look, more than once if need be, until it has seen a committed state.
func (s *snapshot) view(look func(*sql.DB) error) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		before, journal, err := s.settle(deadline)
		if err != nil {
			return err
		}
		if err = s.connect(before, journal); err == nil {
			err = look(s.db.DB)
		}
		if after, statErr := stampOf(s.file); statErr != nil {
			return statErr
		} else if after == before {
			return err
		}
	}
	return errors.New("the file changes too fast to be read; try again when the job has ended")
}

// settle waits until no commit is under way, or returns the journal of one that has stopped.
func (s *snapshot) settle(deadline time.Time) (stamp, *io.SectionReader, error) {
	var (
		last  stamp
		since time.Time
	)
	for {
		st, err := stampOf(s.file)
		if err != nil {
			return st, nil, err
		}
		journal := findUndo(s.file, st.size)
		switch {
		case journal == nil || st == s.stamp || time.Now().After(deadline):
			return st, journal, nil
		case st != last:
			last, since = st, time.Now()
		case time.Since(since) < commitTime:
			time.Sleep(time.Millisecond)
		default:
			return st, journal, nil
		}
	}
}

// connect makes db a view of the state st, less the commit that any journal is for.
func (s *snapshot) connect(st stamp, journal *io.SectionReader) (err error) {
	if s.db != nil && s.stamp == st {
		return nil
	}
	s.disconnect()
	s.stamp = st
	var main vfs.File = diskFile{s.file}
	check := st.check
	if journal != nil {
		before, err := newUndone(s.file, journal)
		if err != nil {
			return err
		}
		main, check = before, before.check
	}
	if err := check(); err != nil {
		return err
	}
	if s.db, err = openSandbox(main, "mode=ro&immutable=1"); err != nil {
		return err
	}
	if err = s.db.checkSchema(); err != nil {
		s.disconnect()
	}
	return err
}

func (s *snapshot) disconnect() {
	if s.db != nil {
		_ = s.db.close()
	}
	s.db = nil
}

func (s *snapshot) close() {
	s.disconnect()
	_ = s.file.Close()
}
