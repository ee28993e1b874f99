package resident

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// mounts tells memory-backed file systems from the rest without touching any,
// for a call into a dead network mount never returns.
type mounts struct {
	tmpfsIDs     map[int64]bool
	tmpfsDevices map[uint32]bool
	hugeDevices  map[uint32]bool
}

// device encodes a device number as the kernel does inside.
func device(major, minor uint64) uint32 { return uint32(major<<20 | minor) }

type mount struct {
	id     int64
	device uint32
}

// kernelTmpfs finds the unlisted mount behind memfd, System V and anonymous shared memory.
var kernelTmpfs = sync.OnceValues(func() (mount, error) {
	fd, err := unix.MemfdCreate("memphase", unix.MFD_CLOEXEC)
	if err != nil {
		return mount{}, fmt.Errorf("create a memfd: %w", err)
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st); err != nil {
		return mount{}, fmt.Errorf("stat a memfd: %w", err)
	}
	return mount{int64(st.Mnt_id), device(uint64(st.Dev_major), uint64(st.Dev_minor))}, nil
})

func (p *Process) readMounts() (*mounts, error) {
	hidden, err := kernelTmpfs()
	if err != nil {
		return nil, err
	}
	theirs, err := p.read("mountinfo")
	if err != nil {
		return nil, err
	}
	// A file may have been opened before the process entered its namespace.
	ours, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	m := &mounts{
		tmpfsIDs:     map[int64]bool{hidden.id: true},
		tmpfsDevices: map[uint32]bool{hidden.device: true},
		hugeDevices:  map[uint32]bool{},
	}
	for line := range strings.Lines(theirs + string(ours)) {
		_, source, _ := strings.Cut(line, " - ")
		fsType, _, _ := strings.Cut(source, " ")
		if fsType != "tmpfs" && fsType != "hugetlbfs" {
			continue
		}
		var id, parent int64
		var major, minor uint64
		if _, err := fmt.Sscanf(line, "%d %d %d:%d", &id, &parent, &major, &minor); err != nil {
			return nil, fmt.Errorf("malformed mount %q: %w", line, err)
		}
		if fsType == "hugetlbfs" {
			m.hugeDevices[device(major, minor)] = true
		} else {
			m.tmpfsIDs[id], m.tmpfsDevices[device(major, minor)] = true, true
		}
	}
	return m, nil
}

// hugetlb reports whether m's pages come from the pool that RSS leaves out.
func (ms *mounts) hugetlb(m *mapping) bool {
	if ms.hugeDevices[m.device] || m.name == "/anon_hugepage"+deletedSuffix {
		return true
	}
	unlisted := strings.HasPrefix(m.name, "/memfd:") || strings.HasPrefix(m.name, "/SYSV")
	return unlisted && strings.HasSuffix(m.name, deletedSuffix) && !ms.tmpfsDevices[m.device]
}

// fileKind returns the kind of those pages of m that are not private copies.
func (ms *mounts) fileKind(m *mapping) kind {
	switch {
	case !m.shared() || !ms.tmpfsDevices[m.device]:
		return filePage
	case m.anonymousShared():
		return anonShmPage
	default:
		return shmPage
	}
}
