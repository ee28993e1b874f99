package tracer_test

import (
	"fmt"
	"os"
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
}

// segmentName returns a name for shm_open that is free, and is again after the test.
func segmentName(t *testing.T) string {
	name := fmt.Sprintf("/memphase-test-%d", os.Getpid())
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
