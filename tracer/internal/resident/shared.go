package resident

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A SharedFile is a regular file on tmpfs that a process maps shared or holds
// open. That includes memfds, System V segments and anonymous shared memory.
type SharedFile struct {
	Device uint32 // as the kernel encodes it inside: major<<20 | minor
	Inode  uint64
	Name   string // the base name, without " (deleted)"
	// Size is the file's length, and Allocated the memory and swap that it takes.
	// Both are zero for a file that is only mapped, unless the caller has
	// CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
	Size, Allocated int64
	// Linked says that the file still has a name in a directory.
	Linked       bool
	Mapped, Open bool
}

type fileKey struct {
	device uint32
	inode  uint64
	sysv   bool // a segment's inode number is its ID, which may be a memfd's number too
}

func keyOf(device uint32, inode uint64, name string) fileKey {
	return fileKey{device, inode, strings.HasPrefix(name, "/SYSV")}
}

// SharedFiles returns those of [Census] alone, in much less time.
func (p *Process) SharedFiles() ([]SharedFile, error) {
	mounts, err := p.readMounts()
	if err != nil {
		return nil, err
	}
	var mappings []mapping
	if err := p.eachMapping(func(m mapping) bool { mappings = append(mappings, m); return true }); err != nil {
		return nil, err
	}
	files, _, err := p.sharedFiles(mappings, mounts)
	return files, cmp.Or(p.check(), err)
}

// sharedFiles also returns the number of open descriptors.
func (p *Process) sharedFiles(mappings []mapping, mounts *mounts) ([]SharedFile, int, error) {
	dir, err := p.open("fd")
	if err != nil {
		return nil, 0, err
	}
	defer dir.Close()
	fds, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, 0, err
	}

	// Below, an error means that the process has just let go of the file.
	files := map[fileKey]SharedFile{}
	target := make([]byte, unix.PathMax)
	for _, fd := range fds {
		n, err := unix.Readlinkat(int(dir.Fd()), fd, target)
		if err != nil || n == 0 || target[0] != '/' {
			continue
		}
		info, err := p.read("fdinfo/" + fd)
		if err != nil || !mounts.tmpfsIDs[number(info, "mnt_id")] {
			continue
		}
		name := string(target[:n])
		f, err := p.statShared("fd/"+fd, name)
		if err == nil && mounts.tmpfsDevices[f.Device] && f.Inode == uint64(number(info, "ino")) {
			f.Open = true
			files[keyOf(f.Device, f.Inode, name)] = f
		}
	}

	for _, m := range mappings {
		if !m.shared() || !mounts.tmpfsDevices[m.device] {
			continue
		}
		key := keyOf(m.device, m.inode, m.name)
		f, ok := files[key]
		if !ok {
			f, err = p.statShared(fmt.Sprintf("map_files/%x-%x", m.start, m.end), m.name)
			if errors.Is(err, unix.EPERM) {
				linked := !strings.HasSuffix(m.name, deletedSuffix) && !m.anonymousShared()
				f = SharedFile{Device: m.device, Inode: m.inode, Name: baseName(m.name), Linked: linked}
			} else if err != nil || f.Device != m.device || f.Inode != m.inode {
				continue
			}
		}
		f.Mapped = true
		files[key] = f
	}

	return slices.SortedFunc(maps.Values(files), func(a, b SharedFile) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Inode, b.Inode), cmp.Compare(a.Name, b.Name))
	}), len(fds), nil
}

var errNotRegular = errors.New("not a regular file")

// statShared describes the file behind a link in /proc/PID.
func (p *Process) statShared(link, name string) (SharedFile, error) {
	// Should the link have just moved to a network file, DONT_SYNC keeps this off the network.
	var st unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_NLINK | unix.STATX_SIZE | unix.STATX_BLOCKS
	if err := unix.Statx(int(p.dir.Fd()), link, unix.AT_STATX_DONT_SYNC, wanted, &st); err != nil {
		return SharedFile{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return SharedFile{}, errNotRegular
	}
	return SharedFile{
		Device:    device(uint64(st.Dev_major), uint64(st.Dev_minor)),
		Inode:     st.Ino,
		Name:      baseName(name),
		Size:      int64(st.Size),
		Allocated: int64(st.Blocks) * 512,
		Linked:    st.Nlink > 0,
	}, nil
}

func baseName(name string) string { return path.Base(strings.TrimSuffix(name, deletedSuffix)) }
