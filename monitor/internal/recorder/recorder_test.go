package recorder

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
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

func finish(t *testing.T, r *Recorder) (path string) {
	t.Helper()
	check(t, r.End())
	path, err := r.Close()
	check(t, err)
	return path
}

// stalledRecorder returns a Recorder whose first write has hung for long, and does so until it is released.
func stalledRecorder(t *testing.T, log io.Writer) (r *Recorder, release func()) {
	path, begun, released := filepath.Join(t.TempDir(), "job.db"), make(chan struct{}), make(chan struct{})
	r = start(path, &recordingFile{console: console.Console{Out: log}, create: func() (*recfile.Writer, error) {
		close(begun)
		<-released
		return recfile.Create(path, record.Job{})
	}}, 0)
	r.Flush()
	<-begun
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writingSince = r.writingSince.Add(-2 * stallTime)
	return r, func() { close(released) }
}

func TestBacklogKeepsTotalsWithinItsBound(t *testing.T) {
	var log testenv.Buffer
	r, release := stalledRecorder(t, &log)
	origin := record.Origin{Pool: record.Pool{Layer: record.Mmap, Device: record.NoDevice}, Stack: new(record.Stack)}
	const drains, perDrain = 200, 1000
	begin, live := time.Now(), int64(0)
	for drain := range drains {
		update := record.Update{Process: record.Process{ID: 1, Start: begin}}
		for range perDrain {
			live++
			update.Intervals = append(update.Intervals, record.Interval{
				Start: begin.Add(time.Duration(live)), Usage: []record.Usage{{Pool: origin.Pool, Allocated: 1, Peak: live, Live: live}},
				Changes: []record.Change{{Origin: origin, Bytes: 1, Blocks: 1}},
			})
		}
		if drain == 0 {
			update.Snapshots = []record.Snapshot{{Time: begin, Trigger: record.AtFailure, Pool: origin.Pool}}
		}
		r.Add(update)
		r.Flush()
		if r.failure == nil || r.backlog.bytes > maxBacklog {
			t.Fatalf("%d bytes wait, and the failure is %v", r.backlog.bytes, r.failure)
		}
	}
	release()
	recording, err := recfile.Read(finish(t, r))
	check(t, err)

	h := recording.Processes[0]
	var changed int64
	for _, interval := range h.Intervals {
		if changed += interval.Changes[0].Bytes; interval.Usage[0].Live != changed {
			t.Fatalf("%d bytes are live, and the changes come to %d", interval.Usage[0].Live, changed)
		}
	}
	if changed != live || len(h.Intervals) >= drains*perDrain || len(h.Snapshots) != 1 || len(h.Process.Notes) != 1 {
		t.Errorf("%d intervals keep %d of %d bytes, with %d snapshots and the notes %q", len(h.Intervals), changed, live, len(h.Snapshots), h.Process.Notes)
	}
	if !log.Contains("the disk does not answer") || !log.Contains("summed up as one") || log.Contains("nothing was lost") {
		t.Errorf("the messages are:\n%s", &log)
	}
}

func TestBacklogThatCannotShrinkEndsTheRecording(t *testing.T) {
	var log testenv.Buffer
	r, release := stalledRecorder(t, &log)
	for id := range record.ProcessID(maxBacklog >> 10) {
		r.Add(record.Update{Process: record.Process{ID: id + 1, Ending: record.Exited}})
	}
	r.Flush()
	release()
	err := r.End()
	if err == nil || !strings.Contains(err.Error(), "lacks its end") || r.backlog.updates != nil || !log.Contains("so it ends here") {
		t.Errorf("the error is %v, and the messages are:\n%s", err, &log)
	}
	path, err := r.Close()
	check(t, err)
	head, err := recfile.ReadHead(path)
	check(t, err)
	if !head.Job.End.IsZero() {
		t.Error("the recording passes for whole")
	}
}

func TestStalledRecordingHoldsUpNoOther(t *testing.T) {
	stalled, release := stalledRecorder(t, io.Discard)
	sound, err := Create(filepath.Join(t.TempDir(), "job.db"), record.Job{}, 0, console.Console{Out: io.Discard})
	check(t, err)
	update := jobtest.BusyUpdate(time.Now())
	for _, r := range []*Recorder{stalled, sound} {
		r.Add(update)
		r.Flush()
	}
	isWhole := func(path string) bool {
		got, err := recfile.Read(path)
		return err == nil && len(got.Processes) == 1 && len(got.Processes[0].Intervals) == len(update.Intervals)
	}
	testenv.Eventually(t, "the sound recording", func() bool { return isWhole(sound.Path()) })
	release()
	// It takes no further flush, which after a failure might never come.
	testenv.Eventually(t, "the stalled recording", func() bool { return isWhole(stalled.Path()) })
	finish(t, sound)
	finish(t, stalled)
}

func TestDisplacedRecording(t *testing.T) {
	for name, c := range map[string]struct {
		// Paths are relative to a folder with out/job.db, elsewhere/ and tmp/.
		displace func() error
		want     string
	}{
		"removed":        {func() error { return os.Remove("out/job.db") }, "out/job.db"},
		"renamed":        {func() error { return os.Rename("out/job.db", "elsewhere/new.db") }, "elsewhere/new.db"},
		"folder renamed": {func() error { return os.Rename("out", "old") }, "old/job.db"},
		"folder removed": {func() error { return os.RemoveAll("out") }, "tmp/job.db"},
		"replaced": {func() error {
			_ = os.WriteFile("other", nil, 0o600)
			return os.Rename("other", "out/job.db")
		}, "out/job.1.db"},
		"folder replaced by a link": {func() error {
			_ = os.RemoveAll("out")
			return os.Symlink("elsewhere", "out")
		}, "tmp/job.db"},
	} {
		t.Run(name, func(t *testing.T) {
			root, err := filepath.EvalSymlinks(t.TempDir())
			check(t, err)
			t.Chdir(root)
			for _, folder := range []string{"out", "elsewhere", "tmp"} {
				check(t, os.Mkdir(folder, 0o755))
			}
			t.Setenv("TMPDIR", filepath.Join(root, "tmp"))
			var log testenv.Buffer
			r, err := Create(filepath.Join(root, "out/job.db"), record.Job{}, 0, console.Console{Out: &log})
			check(t, err)
			update := jobtest.BusyUpdate(time.Now())
			r.Add(update)
			check(t, r.write())

			check(t, c.displace())
			r.Add(update)
			r.Flush()
			testenv.Eventually(t, "the warning", func() bool { return log.Contains("out/job.db was ") })
			r.Add(update)
			path := finish(t, r)
			recording, err := recfile.Read(path)
			check(t, err)
			if got := len(recording.Processes[0].Intervals); path != filepath.Join(root, c.want) || got != 3*len(update.Intervals) || recording.Job.End.IsZero() {
				t.Errorf("%s has %d intervals, and ends at %v", path, got, recording.Job.End)
			}
			if renamed := c.want != "out/job.db"; r.Displaced() != renamed {
				t.Errorf("it is said to have a new name: %t, want %t", r.Displaced(), renamed)
			}
		})
	}
}

func TestLostRecordingIsNotPointedTo(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"written over":   func(path string) error { return os.WriteFile(path, []byte("something else"), 0o600) },
	} {
		r, err := Create(filepath.Join(t.TempDir(), "job.db"), record.Job{}, 0, console.Console{Out: io.Discard})
		check(t, err)
		r.file.spareFolder = ""
		check(t, lose(r.Path()))
		r.Add(jobtest.BusyUpdate(time.Now()))
		err = r.End()
		if path, _ := r.Close(); path != "" || err == nil || !strings.Contains(err.Error(), "is lost") {
			t.Errorf("%s: the path is %q, and the error %v", name, path, err)
		}
	}
}

func TestBacklogKeepsLatestMarkOfEachEndpoint(t *testing.T) {
	at := func(endpoint string, second int64) record.Sent {
		return record.Sent{Endpoint: endpoint, Through: time.Unix(second, 0)}
	}
	var b backlog
	b.mark([]record.Sent{at("first", 1), at("second", 2)})
	b.mark([]record.Sent{at("first", 3)})

	got := b.sent()
	slices.SortFunc(got, func(a, b record.Sent) int { return a.Through.Compare(b.Through) })
	if want := []record.Sent{at("second", 2), at("first", 3)}; !reflect.DeepEqual(got, want) {
		t.Errorf("the backlog has %v, want %v", got, want)
	}
}
