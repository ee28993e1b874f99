package record

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

const (
	// commitTime is how long a commit may show no progress before it is taken
	// for that of a killed writer. A wrong guess only costs a copy.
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
	db    *sql.DB
	stamp stamp
	// scratch is the folder of a repaired copy, if one is in use.
	scratch string
}

// view calls look, more than once if need be, until it has seen a committed state.
func (s *snapshot) view(look func(*sql.DB) error) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		before, err := s.settle()
		if err != nil {
			return err
		}
		if err = s.connect(before); err == nil {
			err = look(s.db)
		}
		if after, statErr := stampOf(s.file); statErr != nil {
			return statErr
		} else if after == before {
			return err
		}
	}
	return errors.New("the file changes too fast to be read; try again when the job has ended")
}

// settle waits until no commit is under way.
func (s *snapshot) settle() (stamp, error) {
	var (
		last  stamp
		since time.Time
	)
	for {
		st, err := stampOf(s.file)
		if err != nil {
			return st, err
		}
		journal := findUndo(s.file, st.size)
		switch {
		case journal == nil:
			return st, nil
		case st != last:
			last, since = st, time.Now()
		case time.Since(since) < commitTime:
			time.Sleep(time.Millisecond)
		case s.scratch != "":
			return st, damaged("its last commit cannot be undone")
		default:
			if err := s.repair(st, journal); err != nil {
				return st, fmt.Errorf("undo its unfinished commit in a temporary copy: %w", err)
			}
		}
	}
}

// repair moves on to a copy of the file that lacks the unfinished commit, unless
// the writer wakes up meanwhile.
func (s *snapshot) repair(st stamp, journal io.Reader) error {
	dir, err := os.MkdirTemp("", "memphase")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "recording")
	if err = writeFile(path, io.NewSectionReader(s.file, 0, st.size)); err == nil {
		err = rollBack(path, journal)
	}
	if now, statErr := stampOf(s.file); statErr != nil || now != st {
		return errors.Join(statErr, os.RemoveAll(dir))
	}
	var file *os.File
	if err == nil {
		file, err = os.Open(path)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return err
	}
	s.close()
	*s = snapshot{file: file, scratch: dir}
	return nil
}

// connect makes db a view of the state st.
func (s *snapshot) connect(st stamp) error {
	if s.db != nil && s.stamp == st {
		return nil
	}
	if err := st.check(); err != nil {
		return err
	}
	// With immutable, SQLite takes no locks and looks for no journal.
	db, err := openDB(s.file.Name(), "mode=ro&immutable=1")
	if err != nil {
		return err
	}
	if s.db != nil {
		_ = s.db.Close()
	}
	s.db, s.stamp = db, st
	return nil
}

func (s *snapshot) close() {
	if s.db != nil {
		_ = s.db.Close()
	}
	_ = s.file.Close()
	if s.scratch != "" {
		_ = os.RemoveAll(s.scratch)
	}
}
