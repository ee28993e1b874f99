package archive

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, folder string, limit int64) *Archive {
	t.Helper()
	a, err := Open(Config{Path: folder, Host: "n1", Limit: limit, Own: func(string) error { return nil }, Console: console.Console{Out: io.Discard}})
	check(t, err)
	return a
}

func newJob(name string) record.Job {
	return record.Job{ID: "abcdefgh", Name: name, Host: "n1", Start: time.Now()}
}

// write stores an update, and returns the error. It must be called in a synctest bubble.
func write(f *File, update record.Update) error {
	f.Recorder().Add(update)
	// A flush learns the outcome of the one before.
	for range 2 {
		f.Recorder().Flush()
		synctest.Wait()
	}
	return f.Recorder().Failure()
}

func finish(t *testing.T, a *Archive, f *File) {
	t.Helper()
	a.Finishing(f)
	check(t, f.Recorder().End())
	_, err := f.Recorder().Close()
	check(t, err)
	a.Finished(f, nil)
}

func folderSize(t *testing.T, folder string) (size int64) {
	entries, err := os.ReadDir(folder)
	check(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		check(t, err)
		size += info.Size()
	}
	return size
}

// Jobs come and go, two at a time, and each writes more than all may keep.
func TestDiskLimit(t *testing.T) { synctest.Test(t, testDiskLimit) }

func testDiskLimit(t *testing.T) {
	limit, turns := int64(testenv.Size(4<<20, 3<<20)), testenv.Size(150, 110)
	folder := t.TempDir()
	foreign := []string{"memphase-20260101-000000-1.db", "job-20260101-000000-n2-train.py-1.db"}
	for i, host := range []string{"n1", "n2"} {
		w, err := recfile.Create(filepath.Join(folder, foreign[i]), record.Job{Host: host})
		check(t, err)
		check(t, w.Close(time.Now()))
	}
	others := folderSize(t, folder)

	var paths []string
	for round := range 3 {
		// Each round is a run of the service.
		a := open(t, folder, limit)
		var growing []*File
		for i := range 2 {
			f := a.Create(newJob(fmt.Sprint("../a b\n", round)), &record.Process{PID: i + 1, Identity: record.Identity{UID: os.Geteuid()}})
			growing, paths = append(growing, f), append(paths, f.path)
		}
		start := time.Now()
		for turn := range turns {
			time.Sleep(quotaPeriod)
			a.KeepWithinLimit()
			a.awaitSweep()
			for _, f := range growing {
				check(t, write(f, jobtest.BusyUpdate(start.Add(time.Duration(turn)*time.Second))))
			}
			if size := folderSize(t, folder) - others; size > limit {
				t.Fatalf("the recordings take %d bytes in turn %d of round %d", size, turn, round)
			}
		}
		for _, f := range growing {
			finish(t, a, f)
		}
		a.Close()
	}

	for _, path := range append(paths[3:], filepath.Join(folder, foreign[0]), filepath.Join(folder, foreign[1])) {
		_, err := recfile.Read(path)
		check(t, err)
	}
	if _, err := os.Stat(paths[0]); err == nil {
		t.Error("the oldest recording is still there")
	}
	last, err := recfile.Read(paths[5])
	check(t, err)
	if p := last.Processes[0].Process; p.TrimmedBefore.IsZero() || filepath.Dir(paths[5]) != folder {
		t.Errorf("%s has %+v", paths[5], p)
	}
}

func TestRecordingWaitsForItsFolder(t *testing.T) { synctest.Test(t, testRecordingWaitsForItsFolder) }

func testRecordingWaitsForItsFolder(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "recordings")
	a := open(t, folder, 16<<20)
	defer a.Close()
	f := a.Create(newJob("train.py"), &record.Process{Identity: record.Identity{UID: os.Geteuid()}})
	check(t, os.Rename(folder, folder+".away"))
	update := jobtest.BusyUpdate(time.Now())
	if write(f, update) == nil {
		t.Fatal("a file was made in a folder that is gone")
	}

	check(t, os.Rename(folder+".away", folder))
	finish(t, a, f)
	recording, err := recfile.Read(f.path)
	check(t, err)
	if got := len(recording.Processes[0].Intervals); got != len(update.Intervals) {
		t.Errorf("the recording has %d of %d intervals", got, len(update.Intervals))
	}
}

func TestEvenShare(t *testing.T) {
	for _, c := range []struct {
		sizes []int64
		want  int64
	}{{nil, 100}, {[]int64{7}, 100}, {[]int64{80, 90}, 50}, {[]int64{60, 10, 60, 10}, 40}, {[]int64{1, 2, 3}, 97}} {
		if got := evenShare(c.sizes, 100); got != c.want {
			t.Errorf("files of %v may reach %d of 100, want %d", c.sizes, got, c.want)
		}
	}
}

func TestFinishedRecordingIsFoundAndReopened(t *testing.T) {
	folder := t.TempDir()
	p := record.Process{ID: 7, PID: 1 << 30, Ending: record.Exited, Identity: record.Identity{Job: "slurm/7", UID: os.Geteuid()}}
	first := open(t, folder, 16<<20)
	f := first.Create(newJob("train.py"), &p)
	f.Recorder().Add(record.Update{Process: p})
	finish(t, first, f)
	first.Close()

	a := open(t, folder, 16<<20)
	defer a.Close()
	stranger := p
	stranger.Identity.UID++
	if f = a.Find(&p); f == nil || a.Find(&stranger) != nil || a.LastProcess() != p.ID {
		t.Fatalf("found %v for the job and %v for another user, and the last process is %d", f, a.Find(&stranger), a.LastProcess())
	}
	reopen := func() Reopened {
		a.Reopen(f, &p)
		a.AwaitReopening()
		return a.TakeReopened()[0]
	}
	if r := reopen(); r.Err != nil || r.Head.Job.Name != "train.py" || f.State() != Writing {
		t.Fatalf("reopened %+v, in state %d", r, f.State())
	}
	finish(t, a, f)

	check(t, os.Chmod(f.Path(), 0o666))
	if r := reopen(); r.Err == nil || f.CanReopen() {
		t.Errorf("a recording that others can write was reopened: %+v", r)
	}
}
