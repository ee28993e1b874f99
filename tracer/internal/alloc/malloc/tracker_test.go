package malloc

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A fakeKernel is the links and the sampler of a tracker.
type fakeKernel struct {
	// onLink, unless it is nil, runs in each Link and gives its result.
	onLink    func() error
	omissions probe.Omissions

	linked     int
	period     int64
	hasSamples bool
}

func (k *fakeKernel) Link(lib *probe.Library, _ *probe.Group) error {
	if lib.Functions != nil {
		k.linked++
	}
	if k.onLink != nil {
		return k.onLink()
	}
	return nil
}

func (k *fakeKernel) start(period int64) error {
	k.period, k.hasSamples = period, true
	return nil
}

func (k *fakeKernel) Unlink(*atomic.Int32, ...*probe.Group)    { k.linked = 0 }
func (k *fakeKernel) Linked(*probe.Group) int                  { return k.linked }
func (k *fakeKernel) OmissionsOf(*probe.Group) probe.Omissions { return k.omissions }
func (k *fakeKernel) stop()                                    { k.period = 0 }
func (k *fakeKernel) forgetSamples()                           { k.hasSamples = false }
func (k *fakeKernel) idle() bool                               { return k.linked == 0 && k.period == 0 && !k.hasSamples }

func (k *fakeKernel) samples() map[uint64]bpf.KernelSample { return nil }
func (k *fakeKernel) watchFree(uint64, uint32)             {}

func readGlibc(t *testing.T) *probe.Library {
	t.Helper()
	cache := probe.NewCache(probe.NewCatalog(Symbols))
	t.Cleanup(func() { _ = cache.Close() })
	lib, err := cache.Preload(testenv.Glibc(t))
	if err != nil {
		t.Fatal(err)
	}
	return lib
}

func targetIn(t *testing.T, lib *probe.Library, symbol string) *probe.Target {
	t.Helper()
	i := slices.IndexFunc(lib.Functions, func(f probe.Function) bool { return f.Target.Symbol == symbol })
	if i < 0 {
		t.Fatalf("%s is not found in %s", symbol, lib.Name)
	}
	return lib.Functions[i].Target
}

func newTracker(t *testing.T, k *fakeKernel, libraries ...*probe.Library) *Tracker {
	p := &tracee.Process{Tasks: new(stall.Scheduler).NewQueue(nil)}
	t.Cleanup(p.Tasks.Close)
	tracker := NewTracker(&alloc.Process{Process: p, Probes: new(probe.Linker).NewSet(p)})
	tracker.links, tracker.sampler, tracker.process.Probes.Libraries = k, k, libraries
	return tracker
}

func coverage(tracker *Tracker) record.Coverage {
	d := record.Process{Coverage: make(map[record.Layer]record.Coverage)}
	tracker.Describe(&d)
	return d.Coverage[record.Heap]
}

func TestWindowLeavesNothingBehind(t *testing.T) {
	k := new(fakeKernel)
	tracker := newTracker(t, k, readGlibc(t))
	for _, period := range []int64{4096, 512} {
		if err := tracker.OpenWindow(period); err != nil || !tracker.Wanted() || k.linked != 1 || k.period != period {
			t.Fatalf("a window of period %d gives %+v, and error %v", period, k, err)
		}
	}
	tracker.Expired()
	if tracker.Wanted() || !k.idle() {
		t.Errorf("after the window, wanted is %t and the kernel has %+v", tracker.Wanted(), k)
	}
	if got := coverage(tracker); got != record.Windows {
		t.Errorf("after a window, the coverage is %v", got)
	}
}

func TestWindowThatCannotOpen(t *testing.T) {
	glibc := readGlibc(t)
	fail := func(err error) func() error { return func() error { return err } }
	for _, c := range []struct {
		name   string
		lib    *probe.Library
		kernel fakeKernel
		// note is empty for a failure that is not worth one.
		note string
	}{
		{"no malloc", new(probe.Library), fakeKernel{}, "no library of its exports malloc"},
		{"malloc is hooked", glibc, fakeKernel{omissions: probe.Omissions{targetIn(t, glibc, "malloc"): errors.New("hooked")}}, "malloc cannot be probed: hooked"},
		{"the link is refused", glibc, fakeKernel{onLink: fail(fs.ErrPermission)}, "permission denied"},
		{"the process has ended", glibc, fakeKernel{onLink: fail(fs.ErrNotExist)}, ""},
		{"another process hangs", glibc, fakeKernel{onLink: fail(probe.ErrBusy)}, ""},
	} {
		tracker := newTracker(t, &c.kernel, c.lib)
		if err := tracker.OpenWindow(4096); err == nil || tracker.Wanted() || !c.kernel.idle() || coverage(tracker) != record.Counters {
			t.Errorf("%s: the error is %v, the coverage is %v, and the kernel has %+v", c.name, err, coverage(tracker), c.kernel)
		}
		if notes := strings.Join(tracker.process.Notes, "\n"); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: the notes are %q, want %q", c.name, notes, c.note)
		}
	}
}

func TestWindowOpensWithoutALesserFunction(t *testing.T) {
	glibc := readGlibc(t)
	k := &fakeKernel{omissions: probe.Omissions{targetIn(t, glibc, "calloc"): errors.New("hooked")}}
	tracker := newTracker(t, k, glibc)
	if err := tracker.OpenWindow(4096); err != nil || k.period != 4096 {
		t.Errorf("the error is %v, and the kernel has %+v", err, k)
	}
	if want := "the samples of the heap lack some calls: calloc cannot be probed: hooked"; !slices.Equal(tracker.process.Notes, []string{want}) {
		t.Errorf("the notes are %q", tracker.process.Notes)
	}
}

func TestWindowClosedWhileLinkingTakesNoSamples(t *testing.T) {
	k := new(fakeKernel)
	tracker := newTracker(t, k, readGlibc(t))
	k.onLink = func() error {
		tracker.CloseWindow()
		return nil
	}
	if err := tracker.OpenWindow(4096); err != nil || tracker.Wanted() || !k.idle() {
		t.Errorf("the error is %v, and the kernel has %+v", err, k)
	}
}

func TestBlockedProcessGetsNoWindow(t *testing.T) {
	k := new(fakeKernel)
	tracker := newTracker(t, k, readGlibc(t))
	release := tracker.process.Tasks.Hold()
	err := tracker.OpenWindow(4096)
	release()
	if !errors.Is(err, probe.ErrBusy) || tracker.Wanted() || !k.idle() {
		t.Errorf("the error is %v, and the kernel has %+v", err, k)
	}
}

func TestHasOwnAllocator(t *testing.T) {
	glibc := readGlibc(t)
	if newTracker(t, nil, glibc, &probe.Library{Name: "libc10.so"}).HasOwnAllocator() {
		t.Error("glibc's malloc is taken for another")
	}
	if !newTracker(t, nil, glibc, &probe.Library{Name: "train", Functions: glibc.Functions}).HasOwnAllocator() {
		t.Error("a malloc that is linked into the program is overlooked")
	}
}
