package native

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	debugRoot = "/usr/lib/debug"
	// maxChecksummed bounds a debug file that must be read whole, for want of a build ID.
	maxChecksummed = 1 << 30
)

// findDebugFile looks where gdb does, under the job's root. It returns nil if nothing matches.
func findDebugFile(root int, im *image, path string) *os.File {
	var places []string
	id := im.buildID()
	if id != nil {
		places = append(places, fmt.Sprintf("%s/.build-id/%x/%x.debug", debugRoot, id[:1], id[1:]))
	}
	name, checksum, linked := im.debugLink()
	if linked {
		dir := filepath.Dir(path)
		places = append(places,
			filepath.Join(dir, name), filepath.Join(dir, ".debug", name), filepath.Join(debugRoot, dir, name))
	}

	for _, place := range places {
		// The link often has the name of the file itself, whose build ID would match.
		if place == path {
			continue
		}
		file := openPublic(root, place)
		if file == nil {
			continue
		}
		if id != nil && bytes.Equal(id, readImage(file).buildID()) || linked && hasChecksum(file, checksum) {
			return file
		}
		file.Close()
	}
	return nil
}

func (im *image) debugLink() (name string, checksum uint32, ok bool) {
	c := cursor{data: im.contents(im.section(".gnu_debuglink"), unix.PathMax)}
	name = string(c.text())
	c.bytes(-c.address % 4)
	checksum = uint32(c.fixed(4))
	return name, checksum, !c.failed && name != "" && !strings.Contains(name, "/")
}

// openPublic opens a regular file that anyone may read, or returns nil. The job
// chooses the path and every link on it, and must not borrow the tracer's rights.
func openPublic(root int, path string) *os.File {
	// O_PATH opens nothing yet: merely opening a device can have effects.
	handle, err := unix.Openat2(root, path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return nil
	}
	defer unix.Close(handle)

	// The files in /proc that block when they are read have no size.
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil ||
		stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&unix.S_IROTH == 0 || stat.Size == 0 {
		return nil
	}
	// Without O_NONBLOCK, a lease on the file would hold this up.
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return file
}

func hasChecksum(file *os.File, want uint32) bool {
	info, err := file.Stat()
	if err != nil || info.Size() > maxChecksummed {
		return false
	}
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, io.NewSectionReader(file, 0, info.Size()))
	return err == nil && sum.Sum32() == want
}
