package shm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/resident"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

const (
	size = 1 << 16
	// later is a time by which files are old enough to be described.
	later = uint64(time.Second)
)

func newTracker(r *Registry, pid int) *Tracker {
	p := new(tracee.Process)
	return r.NewTracker(&alloc.Process{Process: p, Stacks: stack.NewStore(nil, nil).NewTable(p, nil), Table: alloctable.New(pid)})
}

// eventOf returns an event about a file that has a name, or a memfd if name is empty.
func eventOf(inode alloctable.Inode, name string) bpf.KernelFileEvent {
	event := bpf.KernelFileEvent{Header: bpf.KernelEventHeader{Time: 1}, Filesystem: inode.Filesystem, Inode: inode.Number, Descriptor: 3, Linked: name != ""}
	for i, c := range []byte(name) {
		event.Name[i] = int8(c)
	}
	return event
}

func send(tracker *Tracker, kind bpf.KernelEventKind, event bpf.KernelFileEvent) (handled bool) {
	event.Header.Kind = kind
	return tracker.Handle(kind, unsafe.Slice((*byte)(unsafe.Pointer(&event)), unsafe.Sizeof(event)))
}

// create sends the events of making a file, and returns an event about the file at its full size.
func create(tracker *Tracker, inode alloctable.Inode, name string) bpf.KernelFileEvent {
	event := eventOf(inode, name)
	send(tracker, bpf.KernelEventKindEVENT_SHM_CREATE, event)
	event.Address, event.Size, event.FileSize = 0x70000, size, size
	send(tracker, bpf.KernelEventKindEVENT_SHM_RESIZE, event)
	return event
}

func charged(tracker *Tracker) int64 { return tracker.process.Table.Level(record.Shm.OnHost()) }

func TestFileIsChargedForAsLongAsItIsKept(t *testing.T) {
	r := NewRegistry()
	tracker := newTracker(r, 1)
	memfd, named := create(tracker, alloctable.Inode{Number: 1}, ""), create(newTracker(r, 2), alloctable.Inode{Number: 2}, "batch")
	if got := charged(tracker); got != size {
		t.Errorf("an open memfd is charged %d bytes", got)
	}
	send(tracker, bpf.KernelEventKindEVENT_SHM_CLOSE, memfd)
	if got := charged(tracker); got != 0 {
		t.Errorf("a closed memfd is charged %d bytes", got)
	}

	if !r.AnyNamed() {
		t.Error("the named file is not known")
	}
	send(tracker, bpf.KernelEventKindEVENT_UNLINK, eventOf(alloctable.Inode{}, "/dev/shm/batch"))
	if r.AnyNamed() {
		t.Error("the file has a name after its unlink")
	}
	if send(tracker, bpf.KernelEventKindEVENT_DRIVER_RETURN, named) {
		t.Error("an event of another family was taken")
	}
}

func TestFileOutlivesItsCreator(t *testing.T) {
	r := NewRegistry()
	trainer, worker := newTracker(r, 1), newTracker(r, 2)
	file := create(worker, alloctable.Inode{Number: 1}, "batch")
	send(trainer, bpf.KernelEventKindEVENT_SHM_MAP, file)
	send(worker, bpf.KernelEventKindEVENT_SHM_MAP, file)
	if charged(worker) != size || charged(trainer) != 0 {
		t.Errorf("the creator is charged %d bytes, and the other mapper %d", charged(worker), charged(trainer))
	}

	worker.process.Table.Close(later)
	worker.End()
	worker.Retire()
	r.Report(later, kernel.Clock{})
	if charged(trainer) != size {
		t.Errorf("the last mapper is charged %d bytes", charged(trainer))
	}
	if files := trainer.TakeFiles(); len(files) != 1 || files[0].Creator != 2 || !slices.Equal(files[0].Mappers, []int{1, 2}) {
		t.Errorf("the last mapper describes %+v", files)
	}
	if again := trainer.TakeFiles(); again != nil {
		t.Errorf("%+v came twice", again)
	}
}

func TestScanFindsFilesButNotAnonymousMemory(t *testing.T) {
	r := NewRegistry()
	tracker := newTracker(r, 1)
	tracker.Observe([]resident.SharedFile{{Inode: 1, Name: "zero", Mapped: true}, {Inode: 2, Name: "memfd:batch", Size: size, Open: true}}, later)
	r.Report(2*later, kernel.Clock{})
	if files := tracker.TakeFiles(); len(files) != 1 || files[0].Inode != 2 || files[0].Size != size || !slices.Equal(files[0].Holders, []int{1}) {
		t.Errorf("the files are %+v", files)
	}
}

// writeFile makes a real file in /dev/shm.
func writeFile(t *testing.T) alloctable.File {
	t.Helper()
	f, err := os.CreateTemp("/dev/shm", "memphase-test-")
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	defer f.Close()
	t.Cleanup(func() { _ = os.Remove(f.Name()) })
	if _, err := f.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(f.Name(), &stat); err != nil {
		t.Fatal(err)
	}
	inode := alloctable.Inode{Filesystem: unix.Major(stat.Dev)<<20 | unix.Minor(stat.Dev), Number: stat.Ino}
	return alloctable.File{Inode: inode, Name: filepath.Base(f.Name())}
}

func TestStatTellsAFileFromItsNamesake(t *testing.T) {
	file, user := writeFile(t), alloctable.New(os.Getpid())
	if allocated, there := Stat(user, file); !there || allocated < size {
		t.Errorf("there is %t, with %d bytes", there, allocated)
	}
	if used, limit := Usage(user.PID); used < size || limit < used {
		t.Errorf("/dev/shm has %d of %d bytes in use", used, limit)
	}
	file.Inode.Number++
	if _, there := Stat(user, file); there {
		t.Error("another inode of the same name is taken for the file")
	}
}

// An untraced process may have a /dev/shm of its own.
func TestUntracedUnlinkCountsOnlyIfTheFileIsGone(t *testing.T) {
	r, file := NewRegistry(), writeFile(t)
	create(newTracker(r, os.Getpid()), file.Inode, file.Name)
	path := "/dev/shm/" + file.Name
	unlink := eventOf(alloctable.Inode{}, path)
	if r.OnUntracedUnlink(&unlink); !r.AnyNamed() {
		t.Error("a file that is still there has lost its name")
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if r.OnUntracedUnlink(&unlink); r.AnyNamed() {
		t.Error("a file that is gone has kept its name")
	}
}
