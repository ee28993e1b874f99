package tracer_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

func TestProbeSharedMemory(t *testing.T) {
	const size = 3 * mib
	shared := newTrace(t, tracer.Options{})

	t.Run("lives until unmapped and unlinked", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		p := tr.attach(startPuppet(t))
		fd := p.createSegment(name, size)
		tr.expect(p.pid, record.Shm, size)

		p.do("munmap", p.mapShared(fd, size), size)
		p.do("ftruncate", fd, 2*size)
		tr.expect(p.pid, record.Shm, 2*size)

		at := p.mapShared(fd, size)
		p.do("close", fd)
		p.do("shm_unlink", name)
		tr.expect(p.pid, record.Shm, 2*size)
		tr.expect(p.pid, record.Mmap, 0)

		p.do("munmap", at, size)
		tr.expect(p.pid, record.Shm, 0)
	})

	t.Run("counts once across processes", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		creator, reader := tr.attach(startPuppet(t)), tr.attach(startPuppet(t))
		creator.mapShared(creator.createSegment(name, size), size)
		at := reader.mapShared(reader.do("shm_open", name, unix.O_RDWR), size)
		tr.expect(creator.pid, record.Shm, size)
		tr.expect(reader.pid, record.Shm, 0)

		creator.do("shm_unlink", name)
		creator.exit(0)
		tr.expect(reader.pid, record.Shm, size)

		reader.do("munmap", at, size)
		tr.expect(reader.pid, record.Shm, 0)
	})

	t.Run("unlinked by another process", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		creator, cleaner := tr.attach(startPuppet(t)), tr.attach(startPuppet(t))
		creator.do("close", creator.createSegment(name, size))
		tr.expect(creator.pid, record.Shm, size)

		cleaner.do("shm_unlink", name)
		tr.expect(creator.pid, record.Shm, 0)
		tr.expect(cleaner.pid, record.Shm, 0)
	})

	t.Run("memfd", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startPuppet(t))
		fd := p.do("memfd_create", "batch")
		p.do("ftruncate", fd, size)
		at := p.mapShared(fd, size)
		p.do("close", fd)
		tr.expect(p.pid, record.Shm, size)

		p.do("munmap", at, size)
		tr.expect(p.pid, record.Shm, 0)
	})

	t.Run("memfd that is only written", func(t *testing.T) {
		tr := shared.in(t)
		p := startPuppet(t)
		buffer := p.mmap(mib)
		fd := tr.attach(p).do("memfd_create", "log")
		for range size / mib {
			p.do("call", "write", fd, buffer, mib)
		}
		tr.expect(p.pid, record.Shm, size)
		p.do("close", fd)
		tr.expect(p.pid, record.Shm, 0)
	})

	t.Run("mkstemp", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startPuppet(t))
		fd := p.do("call_int", "mkstemp", "=/dev/shm"+segmentName(t)+"-XXXXXX")
		path, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", p.pid, fd))
		check(t, err)
		t.Cleanup(func() { _ = os.Remove(path) }) // The test may have done it.
		p.do("call_int", "fallocate", fd, 0, 0, size)
		p.do("close", fd)
		tr.expect(p.pid, record.Shm, size)
		p.do("call_int", "unlink", "="+path)
		tr.expect(p.pid, record.Shm, 0)
	})

	t.Run("unlinked from outside", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		p, outsider := tr.attach(startPuppet(t)), startPuppet(t)
		p.do("close", p.createSegment(name, size))
		namesake := t.TempDir() + name
		for _, remover := range []*puppet{outsider, p} {
			check(t, os.WriteFile(namesake, nil, 0o600))
			remover.do("call_int", "unlink", "="+namesake)
			remover.fail("call_int", "unlink", "="+namesake)
			tr.expect(p.pid, record.Shm, size)
		}

		outsider.do("shm_unlink", name)
		tr.expect(p.pid, record.Shm, 0)
		file := tr.sharedFile(name)
		if u := file.Unlink; u == nil || !u.Outside || u.PID != outsider.pid || u.Program != outsider.comm() {
			t.Errorf("it is unlinked by %+v, want process %d", u, outsider.pid)
		}
		if !file.Gone || file.Named || file.FailedUnlinks != 0 || tr.find(outsider.pid) != nil {
			t.Errorf("the file is %+v, and the outsider's record %v", file, tr.find(outsider.pid))
		}
	})

	t.Run("unlinked twice", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		creator, cleaner := tr.attach(startPuppet(t)), tr.attach(startPuppet(t))
		creator.createSegment(name, size)
		creator.do("shm_unlink", name)
		cleaner.fail("shm_unlink", name)

		tr.expect(creator.pid, record.Shm, size)
		file := tr.sharedFile(name)
		if u := file.Unlink; u == nil || u.Outside || u.PID != creator.pid {
			t.Errorf("it is unlinked by %+v, want process %d", u, creator.pid)
		}
		if u := file.FailedUnlink; file.FailedUnlinks != 1 || u.PID != cleaner.pid || u.Errno != int(unix.ENOENT) {
			t.Errorf("%d unlinks failed, the last as %+v", file.FailedUnlinks, u)
		}
	})

	t.Run("left behind", func(t *testing.T) {
		tr, name := shared.in(t), segmentName(t)
		creator, reader := tr.attach(startPuppet(t)), tr.attach(startPuppet(t))
		creator.mapShared(creator.createSegment(name, size), size)
		reader.mapShared(reader.do("shm_open", name, unix.O_RDWR), size)
		creator.exit(0)
		reader.exit(0)
		tr.drain()

		var stat unix.Stat_t
		check(t, unix.Stat("/dev/shm"+name, &stat))
		file := tr.sharedFile(name)
		if file.Inode != stat.Ino || file.Size != size || file.Creator != creator.pid || !file.Named || file.Gone ||
			!slices.Equal(file.Mappers, []int{creator.pid, reader.pid}) {
			t.Errorf("inode %d of process %d is described as %+v", stat.Ino, creator.pid, file)
		}
		if !tr.HasNamedFiles() {
			t.Error("the tracer knows of no named file")
		}
	})
}

// sharedFile returns the latest description of a file that has been drained.
func (tr *trace) sharedFile(name string) (latest record.SharedFile) {
	tr.t.Helper()
	for _, h := range tr.histories {
		for _, f := range h.SharedFiles {
			if "/"+f.Name == name && !f.Time.Before(latest.Time) {
				latest = f
			}
		}
	}
	if latest.ID == 0 {
		tr.t.Fatalf("%s is not in the record", name)
	}
	return latest
}

func (p *puppet) comm() string {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.pid))
	check(p.t, err)
	return strings.TrimSpace(string(name))
}

var segmentCount atomic.Int64

// segmentName returns a name for shm_open that is free, and is again after the test.
func segmentName(t *testing.T) string {
	name := fmt.Sprintf("/memphase-test-%d-%d", os.Getpid(), segmentCount.Add(1))
	t.Cleanup(func() { _ = os.Remove("/dev/shm" + name) }) // The test may have done it.
	return name
}

func (p *puppet) createSegment(name string, size int64) (fd int64) {
	p.t.Helper()
	fd = p.do("shm_open", name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	p.do("ftruncate", fd, size)
	return fd
}

func (p *puppet) mapShared(fd, size int64) int64 {
	p.t.Helper()
	return p.do("mmap", 0, size, readWrite, unix.MAP_SHARED, fd)
}
