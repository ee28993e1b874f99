package vm_test

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// An initramfs is a cpio archive being written. Files from the host keep their
// paths, so that the guest finds everything where the host does.
type initramfs struct {
	t       *testing.T
	out     *bufio.Writer
	written map[string]bool
	linked  []string // copied files that may need shared libraries
}

// writeInitramfs returns the path of an archive of what fill adds, and of the
// shared libraries that it needs.
func writeInitramfs(t *testing.T, fill func(*initramfs)) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "initramfs"))
	check(t, err)
	defer file.Close()

	r := &initramfs{t: t, out: bufio.NewWriter(file), written: map[string]bool{"/": true}}
	fill(r)
	r.copyLibraries()
	r.entry("TRAILER!!!", 0, 0, nil)
	check(t, r.out.Flush())
	return file.Name()
}

// copyTree copies the folder at root, less the folders in it that are named in skip.
func (r *initramfs) copyTree(root string, skip ...string) {
	// The slash makes the walk follow a root that is a symbolic link.
	check(r.t, filepath.WalkDir(root+"/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			r.copy(path)
		case slices.Contains(skip, entry.Name()):
			return fs.SkipDir
		}
		return nil
	}))
}

// copy copies a file. If links lead to it, path becomes a link to its true place.
func (r *initramfs) copy(path string) {
	target, err := filepath.EvalSymlinks(path)
	check(r.t, err)
	r.copyAs(target, target)
	r.add(filepath.Clean(path), unix.S_IFLNK|0o777, 0, []byte(target))
}

func (r *initramfs) copyAs(from, to string) {
	if r.written[to] {
		return
	}
	info, err := os.Stat(from)
	check(r.t, err)
	data, err := os.ReadFile(from)
	check(r.t, err)

	// Python would recompile a module whose time has changed, which is slow here.
	r.add(to, unix.S_IFREG|uint32(info.Mode().Perm()), info.ModTime().Unix(), data)
	if len(data) > 4 && string(data[:4]) == "\x7fELF" {
		r.linked = append(r.linked, from)
	}
}

// lddPath matches the path in "libc.so.6 => /lib/libc.so.6 (0x7f00)".
var lddPath = regexp.MustCompile(`(?m)(?:^\t|=> )(/.*) \(0x`)

func (r *initramfs) copyLibraries() {
	// ldd fails if any file is static, and lists the others all the same.
	out, _ := exec.CommandContext(r.t.Context(), "ldd", r.linked...).Output()
	for _, match := range lddPath.FindAllStringSubmatch(string(out), -1) {
		r.copy(match[1])
	}
}

// add writes an entry unless it is there already, after the folders above it.
func (r *initramfs) add(path string, mode uint32, mtime int64, data []byte) {
	if r.written[path] {
		return
	}
	r.written[path] = true
	r.mkdir(filepath.Dir(path))
	r.entry(strings.TrimPrefix(path, "/"), mode, mtime, data)
}

func (r *initramfs) mkdir(path string) {
	r.add(path, unix.S_IFDIR|0o755, 0, nil)
}

// entry writes one record in the "newc" format. Errors wait for the flush.
func (r *initramfs) entry(name string, mode uint32, mtime int64, data []byte) {
	const inode, uid, gid, links, device, checksum = 0, 0, 0, 1, 0, 0

	header := []byte("070701")
	for _, field := range []int{
		inode, int(mode), uid, gid, links, int(mtime), len(data),
		device, device, device, device, len(name) + 1, checksum,
	} {
		header = fmt.Appendf(header, "%08x", field)
	}
	for _, part := range [][]byte{append(header, name+"\x00"...), data} {
		_, _ = r.out.Write(part)
		_, _ = r.out.Write(make([]byte, -len(part)&3))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
