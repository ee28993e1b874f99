package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var (
	epoch   = time.Unix(1_700_000_000, 123)
	testJob = Job{ID: "f00d", Name: "train.py", Host: "n17", Version: "v1", Start: epoch, PhaseRules: []string{"b=y", "a=x"}, StepRule: "step", RuleFiles: []RuleFile{{"my.rules", "step = f\n"}}}
	gpu     = Pool{CUDATensor, 1}
	host    = Pool{Mmap, NoDevice}
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func create(tb testing.TB, dir string) (*Writer, string) {
	tb.Helper()
	path := filepath.Join(dir, "job.memphase")
	w, err := Create(path, testJob)
	must(tb, err)
	tb.Cleanup(func() { _ = w.Close(epoch) })
	return w, path
}

func mustRead(tb testing.TB, path string) *Recording {
	tb.Helper()
	rec, err := Read(path)
	must(tb, err)
	return rec
}

// tick is the nth update of a made-up job. It touches every table that can change.
func tick(n int) []Update {
	function := &Function{File: "job.py", Name: fmt.Sprint("f", n), Unqualified: true, Resumable: true, Loops: []Loop{{1, n, 2}}}
	stack := &Stack{Frames: []Frame{{function, n, 1}, {&Function{Kind: NativeCode, Name: "main", Module: "/bin/job"}, 1, 1}}}
	u := Update{
		Process:   Process{ID: 1, Status: n, Notes: []string{fmt.Sprint(n)}},
		Unsettled: []Change{{Origin{host, stack}, int64(n), 1}},
	}
	for i := range 100 {
		u.Intervals = append(u.Intervals, Interval{
			Start: epoch.Add(time.Duration(100*n + i)), Thread: 7, Stack: stack, Cause: ByNumberedStep, StepNumber: int64(n),
			Usage:   []Usage{{Pool{CUDATensor, n}, 1 << 30, 1 << 29, 1 << 40, int64(i)}},
			Changes: []Change{{Origin{gpu, stack}, int64(i), 1}},
		})
	}
	return []Update{u}
}

// ticksIn checks that rec holds the first ticks and nothing else, and counts them.
func ticksIn(tb testing.TB, rec *Recording) int {
	tb.Helper()
	if len(rec.Processes) == 0 {
		return 0
	}
	var want History
	var last Update
	ticks := rec.Processes[0].Process.Status + 1
	for n := range ticks {
		last = tick(n)[0]
		want.Intervals = append(want.Intervals, last.Intervals...)
	}
	want.Process = last.Process
	iv := &want.Intervals[len(want.Intervals)-1]
	iv.Changes = append(iv.Changes, last.Unsettled...)
	if !reflect.DeepEqual(rec.Processes, []*History{&want}) {
		tb.Fatalf("the recording is not that of %d ticks", ticks)
	}
	return ticks
}

func TestRoundTrip(t *testing.T) {
	const odd = "a\x00b\xff'\n"
	main := &Function{File: odd, Name: "main", Loops: []Loop{{2, 90, 3}, {10, 20, 5}}}
	wrapper := &Function{Name: odd, Wrapper: true}
	outer := &Stack{Frames: []Frame{{main, 4, 12}}}
	inner := &Stack{Frames: []Frame{{wrapper, 9, 2}, {main, 4, 12}}}
	twin := &Stack{Frames: []Frame{{&Function{Name: odd, Wrapper: true}, 9, 2}, {main, 4, 12}}}

	parent := Process{
		ID: 9, PID: 4007, Name: odd, Rank: NoRank, Python: "3.12", Late: true,
		Start: epoch, End: epoch.Add(time.Hour), Ending: Killed, Status: 9,
		Coverage: map[Layer]Coverage{CUDATensor: Exact, Heap: Counters},
		Notes:    []string{"z", odd},
		Lost:     map[Loss]int64{LostStack: 3},
	}
	child := Process{ID: 2, Parent: 9, PID: 4008, Start: epoch}
	first := Interval{Start: epoch, Thread: 4007, Stack: inner, Cause: BySleep,
		Calls:   []Call{{"cuMemAlloc_v2", 3, 1, time.Second}},
		Usage:   []Usage{{host, 1, 2, 3, 4}, {gpu, 1 << 62, 6, 7, 8}},
		Changes: []Change{{Origin{gpu, nil}, -5, -1}, {Origin{gpu, &Stack{}}, 5, 1}, {Origin{host, outer}, 6, 2}},
	}
	second := Interval{Start: epoch.Add(time.Second), Changes: []Change{{Origin{gpu, twin}, 1, 1}}}
	unsettled := Change{Origin{gpu, outer}, 77, 7}
	stale := Process{ID: 9, Notes: []string{"stale"}, Coverage: map[Layer]Coverage{Shm: Off}, Lost: map[Loss]int64{LostEvent: 1}}
	readings := []Reading{
		{epoch, GPUScope, odd, 1, 1 << 62, Amounts{Traced: 1<<62 - 1}, Amounts{Limit: Unknown}, odd},
		{Time: epoch.Add(1), Scope: HostScope, Device: NoDevice, Total: Unknown},
	}
	files := []SharedFile{
		{
			ID: 4, Time: epoch, Inode: 1 << 63, Name: odd, Size: 5, Creator: 4007, Stack: inner, Mappers: []int{1, 2}, Holders: []int{3}, Gone: true,
			Unlink: &Unlink{epoch, 7, "rm", true, 0}, FailedUnlink: &Unlink{epoch.Add(1), 8, "python", false, 2}, FailedUnlinks: 2,
		},
		{ID: 5, Time: epoch, Named: true},
	}
	marks := []Sent{{"http://b", 9, epoch, []string{"other"}}, {"http://a", 9, epoch.Add(1), []string{odd, "leak"}}}

	w, path := create(t, t.TempDir())
	must(t, w.Write([]Update{
		{Process: stale, Intervals: []Interval{first}, Unsettled: first.Changes, Readings: readings, SharedFiles: files},
		{Process: child, Unsettled: []Change{unsettled}},
	}, []Sent{{"http://a", 9, epoch, []string{"stale"}}}))
	must(t, w.Write([]Update{
		{Process: stale, Intervals: []Interval{second}, Unsettled: first.Changes},
		{Process: parent, Unsettled: []Change{unsettled}},
	}, marks))
	if end := mustRead(t, path).Job.End; !end.IsZero() {
		t.Errorf("an open recording ends at %v", end)
	}
	must(t, w.Close(parent.End))

	second.Changes = append(second.Changes, unsettled)
	want := &Recording{Job: testJob, Sent: marks, Processes: []*History{
		{parent, []Interval{first, second}, readings, files, nil, nil},
		{Process: child, Intervals: []Interval{{Start: epoch, Changes: []Change{unsettled}}}},
	}}
	want.Job.End = parent.End
	got := mustRead(t, path)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	ivs := got.Processes[0].Intervals
	if ivs[0].Stack != ivs[1].Changes[0].Stack {
		t.Error("equal stacks are not shared")
	}
	if ivs[0].Stack.Frames[1].Function != ivs[1].Changes[1].Stack.Frames[0].Function {
		t.Error("equal functions are not shared")
	}
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestOddPaths(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(t.TempDir(), link))
	t.Chdir(link)
	for _, path := range []string{"../up", "a?mode=memory", "b#c", "100%", "%41", "file:d", ":memory:", "e f\xff"} {
		w, err := Create(path, testJob)
		must(t, err)
		must(t, w.Write(tick(0), nil))
		must(t, w.Close(epoch))
		must(t, MarkSent(path, []Sent{{Process: 1}}))
		if rec := mustRead(t, path); ticksIn(t, rec) != 1 || len(rec.Sent) != 1 {
			t.Errorf("%q lost data", path)
		}
	}
}

func TestCreateIsPrivateAndExclusive(t *testing.T) {
	dir := t.TempDir()
	_, path := create(t, dir)
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}

	link, target := filepath.Join(dir, "link"), filepath.Join(dir, "target")
	must(t, os.Symlink(target, link))
	for _, taken := range []string{path, link, dir} {
		if _, err := Create(taken, Job{}); !errors.Is(err, fs.ErrExist) {
			t.Errorf("Create(%q) = %v", taken, err)
		}
	}
	if _, err := os.Stat(target); err == nil {
		t.Error("Create followed a link")
	}
	if got := mustRead(t, path).Job.ID; got != testJob.ID {
		t.Errorf("the job is now %q", got)
	}
}

func TestMarkSent(t *testing.T) {
	w, path := create(t, t.TempDir())
	must(t, w.Write(tick(0), []Sent{{"a", 1, epoch, nil}, {"b", 1, epoch, []string{"old"}}}))
	want := []Sent{{"a", 1, epoch, nil}, {"b", 1, epoch.Add(1), []string{"new"}}}
	wantError(t, MarkSent(path, want[1:]), "still being written")

	must(t, w.Close(epoch))
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(path, link))
	must(t, MarkSent(link, want[1:]))
	if diff := cmp.Diff(want, mustRead(t, path).Sent); diff != "" {
		t.Error(diff)
	}
}
