package cgroupmem

import (
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/cgroup"
	"github.com/memphase/memphase/tracer/internal/headroom"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/poll/rss"
	"github.com/memphase/memphase/tracer/internal/resident"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

func newProcess(d record.Process, last rss.Result) *Process {
	return &Process{Process: &rss.Process{Process: &alloc.Process{Process: &tracee.Process{Process: d}, Table: alloctable.New(d.PID)}, Last: last}}
}

func newReader(processes ...*Process) *Reader {
	return &Reader{
		Loop:   poll.Loop[*Process]{Lock: new(sync.Mutex), Processes: func() []*Process { return slices.Clone(processes) }},
		Shared: shm.NewRegistry(), OnNearLimit: func(*record.Reading, []*Process) {},
	}
}

func endedPID(t *testing.T) int {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "true")
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	return cmd.Process.Pid
}

func TestReadsOnlyRunningProcessesThatWereScanned(t *testing.T) {
	group, err := cgroup.Of(os.Getpid())
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	scanned, unscanned := newProcess(record.Process{PID: os.Getpid()}, rss.Result{}), newProcess(record.Process{PID: os.Getpid()}, rss.Result{})
	ended := newProcess(record.Process{PID: endedPID(t)}, rss.Result{})
	newReader(scanned, unscanned, ended).Read([]*rss.Process{scanned.Process, ended.Process})

	if scanned.Cgroup == nil || *scanned.Cgroup != group {
		t.Errorf("the process is in %v, want %v", scanned.Cgroup, group)
	}
	// The root group of v2 has no counters.
	_, err = group.Read()
	if r := scanned.Reading; (r != nil) != (err == nil) || r != nil && (r.Subject != group.Path || r.Total <= 0) {
		t.Errorf("the reading is %+v, and the cgroup's error is %v", r, err)
	}
	for _, p := range []*Process{unscanned, ended} {
		if p.Cgroup != nil || p.Reading != nil {
			t.Errorf("process %d is in %v, and has %+v", p.PID, p.Cgroup, p.Reading)
		}
	}
}

func TestOwnKernelMemoryCountsOnce(t *testing.T) {
	own := headroom.OwnUsage{PIDs: []int{endedPID(t)}, Kernel: 30, Tmpfs: 5}
	for kernel, want := range map[int64]record.Amounts{
		100: {record.Files: 200, string(record.Shm): 50, record.Kernel: 70, record.Self: 35},
		// The root group of v1 counts no kernel memory.
		0: {record.Files: 200, string(record.Shm): 50, record.Kernel: 0, record.Self: 5},
	} {
		r := newReading(cgroup.Usage{FileCache: 200, Kernel: kernel, Processes: 3}, 50, own, 2)
		if !maps.Equal(r.Lines, want) || r.Note != "" {
			t.Errorf("with %d bytes of kernel memory, the lines are %v and the note is %q", kernel, r.Lines, r.Note)
		}
	}
	if r := newReading(cgroup.Usage{Processes: 5}, 0, own, 2); !strings.Contains(r.Note, "2 untraced") {
		t.Errorf("with two untraced processes, the note is %q", r.Note)
	}
}

func TestEachProgramRecordsTheReadingOnce(t *testing.T) {
	members := []*Process{
		newProcess(record.Process{ID: 1, PID: 11, Name: "torchrun"}, rss.Result{ProportionalAnon: 100}),
		newProcess(record.Process{ID: 2, PID: 12, Name: "train", Parent: 1}, rss.Result{ProportionalAnon: 200}),
		newProcess(record.Process{ID: 3, PID: 13, Name: "train", Parent: 2}, rss.Result{ProportionalAnon: 30}),
	}
	newReader().deliver(record.Reading{Lines: make(record.Amounts)}, members, []int64{0, 25, -40})

	want := record.Amounts{record.ProcessLine(11, "torchrun"): 100, record.ProcessLine(12, "train"): 225, record.ProcessLine(13, "train"): 0}
	for i, recorded := range []int{1, 1, 0} {
		if p := members[i]; len(p.Readings) != recorded || p.Reading == nil || !maps.Equal(p.Reading.Lines, want) {
			t.Errorf("process %d records %d readings, and its last is %+v", p.PID, len(p.Readings), p.Reading)
		}
	}
}

func TestNearLimitIsToldOnce(t *testing.T) {
	for _, c := range []struct {
		name         string
		total, files int64
		figures      record.Amounts
		want         int
	}{
		{"no limit", 950, 0, nil, 0},
		{"nearly full", 950, 0, record.Amounts{record.Limit: 1000, record.Available: 5000}, 1},
		{"full of the file cache", 950, 100, record.Amounts{record.Limit: 1000}, 0},
		{"no limit on a full machine", 950, 0, record.Amounts{record.Available: 50}, 1},
		{"the machine runs out first", 950, 0, record.Amounts{record.Limit: 5000, record.Available: 50}, 1},
	} {
		r, members, told := newReader(), []*Process{newProcess(record.Process{}, rss.Result{})}, 0
		r.OnNearLimit = func(*record.Reading, []*Process) { told++ }
		for range 2 {
			r.deliver(record.Reading{Total: c.total, Lines: record.Amounts{record.Files: c.files}, Figures: c.figures}, members, []int64{0})
		}
		if told != c.want {
			t.Errorf("%s: told %d times, want %d", c.name, told, c.want)
		}
	}
}

// The files of a process that can no longer be read are those of its last scan.
func TestSharedFileCountsOnce(t *testing.T) {
	common, sameNumber := resident.SharedFile{Device: 1, Inode: 7, Allocated: 100}, resident.SharedFile{Device: 2, Inode: 7, Allocated: 20}
	d := record.Process{PID: endedPID(t)}
	members := []*Process{
		newProcess(d, rss.Result{Files: []resident.SharedFile{common}}),
		newProcess(d, rss.Result{Files: []resident.SharedFile{common, sameNumber}}),
	}
	if got := newReader().sharedMemory(members); got != 120 {
		t.Errorf("the files take %d bytes, want 120", got)
	}
}
