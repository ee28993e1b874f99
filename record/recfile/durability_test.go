package recfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

// TestMain doubles as the other process of the tests that need one.
func TestMain(m *testing.M) {
	if path := os.Getenv("RECORD_TEST_WRITE"); path != "" {
		w, err := Create(path, testJob)
		for n := 0; err == nil; n++ {
			if err = w.Write(tick(n), nil); err == nil {
				_, err = fmt.Println(n)
			}
		}
		panic(err)
	}
	if path := os.Getenv("RECORD_TEST_TRIM"); path != "" {
		w, err := Create(path, testJob)
		for n := 0; err == nil; n++ {
			// The file grows and shrinks in turn.
			w.Limit(int64(n / 4 % 2))
			if err = w.Write(beat(n), nil); err == nil {
				_, err = fmt.Println(n)
			}
		}
		panic(err)
	}
	if path := os.Getenv("RECORD_TEST_READ"); path != "" {
		const nobody = 65534
		if err := syscall.Setuid(nobody); err != nil && os.Getuid() == 0 {
			panic(err)
		}
		rec, err := Read(path)
		if err != nil {
			panic(err)
		}
		fmt.Print(len(rec.Processes[0].Intervals))
		return
	}
	os.Exit(m.Run())
}

func helper(t *testing.T, variable, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), variable+"="+path)
	cmd.Stderr = os.Stderr
	return cmd
}

func copyAlone(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	path = filepath.Join(t.TempDir(), "copy")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestReadWhileGrowing(t *testing.T) {
	w, path := create(t, t.TempDir())
	ticks := testenv.Size(60, 20)
	done := make(chan error, 1)
	go func() {
		var err error
		for n := 0; n < ticks && err == nil; n++ {
			err = w.Write(tick(n), nil)
			time.Sleep(10 * time.Millisecond)
		}
		done <- err
	}()
	defer func() { must(t, <-done) }()
	for seen, ended := 0, false; !ended; {
		ended = len(done) > 0
		n := ticksIn(t, mustRead(t, path))
		if n < seen || (ended && n != ticks) {
			t.Fatalf("read %d ticks after %d", n, seen)
		}
		seen = n
	}
}

func TestStoppedReaderHoldsNothingUp(t *testing.T) {
	w, path := create(t, t.TempDir())
	must(t, w.Write(tick(0), nil))
	db, err := openDB(path, "")
	must(t, err)
	defer db.Close()
	rows, err := db.Query("SELECT * FROM intervals")
	must(t, err)
	defer rows.Close()
	if !rows.Next() {
		t.Fatal(rows.Err())
	}

	must(t, w.Write(tick(1), nil))
	if n := ticksIn(t, mustRead(t, copyAlone(t, path))); n != 2 {
		t.Errorf("the file holds %d ticks", n)
	}
}

// killWriter kills a helper after some commits, and returns how many it had made by then.
func killWriter(t *testing.T, variable, path string, after int, inside bool) (committed int) {
	cmd := helper(t, variable, path)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if committed++; committed == after {
			awaitCommit(t, path, inside)
			must(t, cmd.Process.Kill())
		}
	}
	wantError(t, cmd.Wait(), "killed")
	return committed
}

func TestKilledWriter(t *testing.T) {
	for round := range testenv.Size(12, 4) {
		path := filepath.Join(t.TempDir(), "job")
		committed := killWriter(t, "RECORD_TEST_WRITE", path, round+1, round%2 == 0)
		for _, path := range []string{copyAlone(t, path), path} {
			n := ticksIn(t, mustRead(t, path))
			must(t, MarkSent(path, []record.Sent{{Process: 1}}))
			if again := ticksIn(t, mustRead(t, path)); n < committed || again != n {
				t.Errorf("committed %d ticks, read %d, and %d after MarkSent", committed, n, again)
			}
		}
	}
}

func TestKilledWhileTrimming(t *testing.T) {
	for round := range 4 {
		path := filepath.Join(t.TempDir(), "job")
		committed := killWriter(t, "RECORD_TEST_TRIM", path, 4+round, round != 3)
		for _, path := range []string{copyAlone(t, path), path} {
			if n := beatsIn(t, mustRead(t, path)); n < committed {
				t.Errorf("committed %d beats, and read %d", committed, n)
			} else {
				wantToGoOn(t, path, n)
			}
		}
	}
}

func wantToGoOn(t *testing.T, path string, beats int) {
	t.Helper()
	w, _, err := Append(path)
	must(t, err)
	w.Limit(1)
	writeBeats(t, w, beats, beats+1)
	must(t, w.Close(epoch))
	if n := beatsIn(t, mustRead(t, path)); n != beats+1 {
		t.Errorf("one more than %d beats is %d", beats, n)
	}
	wantSound(t, path)
}

// awaitCommit spins until the writer is inside a commit, or outside one.
func awaitCommit(t *testing.T, path string, inside bool) {
	for range 100_000 {
		info, err := os.Stat(path)
		must(t, err)
		// Only the undo record gives the file an odd length.
		if inside == (info.Size()%2 == 1) {
			return
		}
	}
}

// tornFiles returns all that a kill during the commit of the second tick can leave behind.
func tornFiles(t *testing.T) [][]byte {
	w, path := create(t, t.TempDir())
	must(t, w.Write(tick(0), nil))
	return tear(t, w, path, func(tx *transaction) { w.writeUpdates(tx, tick(1)) })
}

// tear makes a commit, and returns the file as it is after each page is written.
func tear(t *testing.T, w *Writer, path string, fill func(*transaction)) [][]byte {
	var state []byte
	w.db.BeforeCommit = func() {
		var err error
		state, err = os.ReadFile(path)
		must(t, err)
	}
	must(t, w.commit(fill))
	w.db.BeforeCommit = nil
	after, err := os.ReadFile(path)
	must(t, err)
	if !bytes.HasSuffix(state, []byte(undoMagic)) {
		t.Fatal("the commit has no undo record")
	}

	torn := [][]byte{bytes.Clone(state[:len(state)-1]), bytes.Clone(state)}
	for at := 0; at < len(after); at += durable.PageSize {
		if page := after[at : at+durable.PageSize]; !bytes.Equal(state[at:at+durable.PageSize], page) {
			copy(state[at:], page)
			torn = append(torn, bytes.Clone(state))
		}
	}
	return torn
}

func TestTornCommit(t *testing.T) {
	for i, content := range tornFiles(t) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "torn")
			must(t, os.WriteFile(path, content, 0o600))
			if n := ticksIn(t, mustRead(t, path)); n != 1 {
				t.Errorf("read %d ticks", n)
			}
			must(t, MarkSent(path, []record.Sent{{Process: 1}}))
			if rec := mustRead(t, path); ticksIn(t, rec) != 1 || len(rec.Sent) != 1 {
				t.Error("MarkSent did not repair the file")
			}
		})
	}
}

func TestTornTrim(t *testing.T) {
	w, path := create(t, t.TempDir())
	const beats = 8
	writeBeats(t, w, 0, beats)
	before := w.Size()
	w.Limit(1)
	torn := tear(t, w, path, func(tx *transaction) { w.trimmer.trim(tx.Tx, trimSlice) })
	if w.Size() >= before {
		t.Fatal("the commit did not shrink the file")
	}
	for i := len(torn) - 1; i >= 0; i -= 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "torn")
			must(t, os.WriteFile(path, torn[i], 0o600))
			if rec := mustRead(t, path); beatsIn(t, rec) != beats || rec.Processes[0].Process.Late {
				t.Error("the trim was not undone")
			}
			wantToGoOn(t, path, beats)
		})
	}
}

func TestReadOnlyReader(t *testing.T) {
	dir := t.TempDir()
	w, growing := create(t, dir)
	must(t, w.Write(tick(0), nil))
	torn := filepath.Join(dir, "torn")
	must(t, os.WriteFile(torn, tornFiles(t)[4], 0o600))
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	must(t, os.Chmod(dir, 0o555))
	defer func() { must(t, os.Chmod(dir, 0o700)) }()

	for _, path := range []string{growing, torn} {
		must(t, os.Chmod(path, 0o444))
		if out, err := helper(t, "RECORD_TEST_READ", path).Output(); err != nil || string(out) != "100" {
			t.Errorf("%s: read %q intervals: %v", path, out, err)
		}
	}
}

func TestLimitMakesRoomForBacklog(t *testing.T) {
	w, path := create(t, testenv.SmallDisk(t, "2m"))
	const written, waiting = 90, 75
	writeBeats(t, w, 0, written)
	backlog := beatRange(written, written+waiting)
	if err := w.Write(backlog, nil); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("beside %d bytes, the backlog gives %v", w.Size(), err)
	}
	w.Limit(smallLimit)
	for size := w.Size(); w.Write(backlog, nil) != nil; size = w.Size() {
		if w.Size() >= size {
			t.Fatalf("the file stays at %d bytes", size)
		}
	}
	if n := beatsIn(t, mustRead(t, path)); n != written+waiting {
		t.Errorf("read %d beats", n)
	}
}

func TestFullDisk(t *testing.T) {
	dir := testenv.SmallDisk(t, "512k")
	w, path := create(t, dir)

	// Room comes a page at a time, so each stage of a commit runs out of it.
	ballast := filepath.Join(dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	if _, err := Create(path+"2", testJob); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Create gives %v", err)
	}
	if _, err := os.Stat(path + "2"); err == nil {
		t.Error("a failed Create left its file")
	}
	for n, updates := 0, tick(0); n < 3; {
		if err := w.Write(updates, nil); err == nil {
			n++
			updates = tick(n)
		} else if !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		} else {
			info, err := os.Stat(ballast)
			must(t, err)
			must(t, os.Truncate(ballast, info.Size()-durable.PageSize))
		}
		if got := ticksIn(t, mustRead(t, path)); got != n {
			t.Fatalf("read %d ticks, want %d", got, n)
		}
	}
}
