package record

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// A store is a recording that is open for writing.
//
// Neither of SQLite's journals will do as it comes. In WAL mode a stopped reader
// keeps commits out of the main file, with a rollback journal it blocks them,
// and with both a kill can leave the main file torn. So a store uses a rollback
// journal, ignores the locks of readers (see snapshot), and keeps the
// journal in the file itself while it commits (see undo.go).
type store struct {
	file *os.File
	db   *sandbox
}

// openStore takes over file, which is the recording at path.
func openStore(file *os.File, path string) (_ *store, err error) {
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	if err := reserve(file); err != nil {
		return nil, err
	}
	// An earlier release may have left one, which sqlite3 would replay over later commits.
	_ = os.Remove(path + "-journal")
	// Without cache_spill, SQLite leaves the file alone until COMMIT.
	// It does not sync, as that would stall behind the job's checkpoints.
	db, err := openSandbox(diskFile{file}, "mode=rw&_pragma=synchronous(off)&_pragma=cache_spill(off)")
	if err != nil {
		return nil, err
	}
	return &store{file, db}, nil
}

// reopenStore opens a recording that is no longer being written, and takes back
// any commit that a kill interrupted. flag is added to those for opening it.
func reopenStore(path string, flag int) (*store, error) {
	file, err := openFile(path, os.O_RDWR|flag)
	if err != nil {
		return nil, err
	}
	s, err := openStore(file, path)
	if err != nil {
		return nil, err
	}
	if err := s.repair(); err != nil {
		_ = s.close()
		return nil, err
	}
	return s, nil
}

func (s *store) repair() error {
	st, err := stampOf(s.file)
	if err != nil {
		return err
	}
	if journal := findUndo(s.file, st.size); journal != nil {
		if err := rollBack(s.file, journal); err != nil {
			return err
		}
		if st, err = stampOf(s.file); err != nil {
			return err
		}
	}
	if err := st.check(); err != nil {
		return err
	}
	return s.db.checkSchema()
}

// reserve holds SQLite's RESERVED lock until file is closed. That keeps other
// writers out.
func reserve(file *os.File) error {
	const reservedByte = 0x40000001
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: reservedByte, Len: 1}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); errors.Is(err, unix.EAGAIN) {
		return errors.New("it is still being written; try again when that has ended")
	}
	// Some cluster file systems have no locks, which is no reason not to record.
	return nil
}

// update commits all that fill does, or none of it.
func (s *store) update(fill func(*transaction)) error {
	var stat unix.Stat_t
	if unix.Fstat(int(s.file.Fd()), &stat) == nil && stat.Nlink == 0 {
		return errors.New("the file was removed")
	}
	sqlTx, err := s.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = sqlTx.Rollback() }()

	tx := &transaction{tx: sqlTx}
	before := tx.fileSize()
	fill(tx)
	if tx.flush(); !tx.wrote {
		return tx.err
	}
	// This also puts the file's header in the journal now, and not at COMMIT.
	tx.exec(fmt.Sprintf("PRAGMA user_version = %d", tx.number("PRAGMA user_version")))
	after := tx.fileSize()
	if tx.err != nil {
		return tx.err
	}

	if err := appendUndo(s.file, s.db.journal.data, before, after); err != nil {
		return errors.Join(err, s.file.Truncate(before))
	}
	if err := sqlTx.Commit(); err != nil {
		return err
	}
	// The rows are in, so an error here must not make the caller send them
	// again. The next commit cuts the file too.
	_ = s.file.Truncate(after)
	return nil
}

// view is [snapshot.view] for the one who makes all the commits.
func (s *store) view(look func(*sql.DB) error) error {
	return look(s.db.DB)
}

func (s *store) close() error {
	if err := errors.Join(s.db.close(), s.file.Sync()); err != nil {
		_ = s.file.Close()
		return err
	}
	return s.file.Close()
}

// fileError names the operation and the recording once, whoever reported err.
func fileError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := err.(*fs.PathError); ok && (e.Path == path || e.Op == "write") { //nolint:errorlint // A wrapper's words would be lost.
		err = e.Err
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_FULL {
		err = syscall.ENOSPC
	}
	return fmt.Errorf("%s recording %q: %w", op, path, err)
}
