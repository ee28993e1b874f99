package recfile

import (
	"bytes"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

// undoMagic ends a file while a commit is under way.
const undoMagic = "memphase undo"

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
}

// openDB opens a recording as other programs do.
func openDB(path, params string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: params}).String())
}

func goodFile(tb testing.TB) []byte {
	tb.Helper()
	w, path := create(tb, tb.TempDir())
	must(tb, w.Write(tick(0), []record.Sent{{Endpoint: "a", Process: 1, Through: epoch, Findings: []string{"leak"}}}))
	must(tb, w.Close(epoch))
	content, err := os.ReadFile(path)
	must(tb, err)
	return content
}

func TestBadFiles(t *testing.T) {
	good := goodFile(t)
	holding := func(content []byte) func(string) error {
		return func(path string) error { return os.WriteFile(path, content, 0o600) }
	}
	after := func(query string) func(string) error {
		return func(path string) error {
			must(t, holding(good)(path))
			db, err := openDB(path, "")
			must(t, err)
			defer db.Close()
			_, err = db.Exec(query)
			return err
		}
	}
	for _, test := range []struct {
		want string
		make func(path string) error
		// inside is set if the header is sound.
		inside bool
	}{
		{"no such file", func(string) error { return nil }, false},
		{"a folder", func(path string) error { return os.Mkdir(path, 0o700) }, false},
		{"a pipe", func(path string) error { return syscall.Mkfifo(path, 0o600) }, false},
		{"empty", holding(nil), false},
		{"not a memphase recording", holding([]byte("import torch\n")), false},
		{"truncated", holding(good[:50]), false},
		{"truncated", holding(good[:len(good)-durable.PageSize]), false},
		{"cannot be undone", holding(append(bytes.Clone(good), "\x00\x00\x00\x00\x00\x00\x10\x00"+undoMagic...)), false},
		{"another program's", after("PRAGMA application_id = 0"), false},
		{"upgrade memphase", after("PRAGMA user_version = 1000"), false},
		{"damaged", holding(append(good[:durable.PageSize:durable.PageSize], make([]byte, len(good))...)), true},
		{"a view", after("DROP TABLE job; CREATE VIEW job AS WITH RECURSIVE n(rowid) AS (SELECT 1 UNION ALL SELECT rowid FROM n) SELECT * FROM n"), false},
		{"generated column", after("ALTER TABLE job ADD COLUMN huge as /**/ (zeroblob(1e9))"), false},
		{"trigger", after("CREATE TRIGGER again AFTER INSERT ON sent BEGIN DELETE FROM intervals; END"), false},
		{"no such table", after("DROP TABLE usage"), true},
		{"0 jobs", after("DELETE FROM job"), true},
		{"lacks rows", after("DELETE FROM intervals WHERE id = 5"), true},
		{"wrong type", after("UPDATE usage SET peak = 'high'"), true},
		{"process 1", after("DELETE FROM processes"), true},
		{"mark of process 1", after("DELETE FROM sent"), true},
		{"function 99", after("UPDATE loops SET function = 99"), true},
		{"function 0", after("UPDATE frames SET function = 0"), true},
		{"frame 1", after("UPDATE frames SET caller = id"), true},
		{"frame -1", after("UPDATE intervals SET stack = -1"), true},
		{"pool 99", after("UPDATE unsettled SET pool = 99"), true},
		{"interval 999", after("UPDATE changes SET interval = 999"), true},
	} {
		t.Run(test.want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			must(t, test.make("bad"))
			_, err := Read("bad")
			wantError(t, err, test.want)
			if !test.inside {
				_, _, err = Append("bad")
				wantError(t, err, test.want)
				_, err = ReadHead("bad")
				wantError(t, err, test.want)
				wantError(t, MarkSent("bad", []record.Sent{{}}), test.want)
			}
		})
	}

	if _, err := Read(filepath.Join(t.TempDir(), "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func FuzzRead(f *testing.F) {
	good := goodFile(f)
	for page := 0; page < len(good); page += testenv.Size(1, 4) * durable.PageSize {
		f.Add(uint(page+3), []byte{0xff, 0xff})
		f.Add(uint(page+durable.PageSize-12), []byte("\n\x80\x81\xff"))
	}
	f.Add(uint(len(good)), []byte("\x00\x00\x00\x00\x00\x00\x10\x00"+undoMagic))
	f.Fuzz(func(t *testing.T, offset uint, junk []byte) {
		offset %= uint(len(good) + 1)
		content := append(bytes.Clone(good[:offset]), junk...)
		content = append(content, good[min(len(content), len(good)):]...)
		path := filepath.Join(t.TempDir(), "bad")
		must(t, os.WriteFile(path, content, 0o600))
		if _, err := Read(path); err != nil {
			wantError(t, err, path)
		}
	})
}

// Others may be able to write to the folder of a recording.
func TestWriterOpensNothingByName(t *testing.T) {
	w, path := create(t, t.TempDir())
	moved, victim := path+".moved", filepath.Join(t.TempDir(), "victim")
	must(t, os.WriteFile(victim, nil, 0o600))
	must(t, os.Rename(path, moved))
	must(t, os.Symlink(victim, path))
	must(t, syscall.Mkfifo(path+"-journal", 0o600))
	must(t, w.Write(tick(0), nil))
	if content, err := os.ReadFile(victim); err != nil || len(content) > 0 || ticksIn(t, mustRead(t, moved)) != 1 {
		t.Errorf("the commit has gone astray (%v)", err)
	}
	must(t, os.Remove(moved))
	wantError(t, w.Write(tick(1), nil), "was removed")
}
