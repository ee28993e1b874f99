package testenv

import (
	"syscall"
	"testing"
)

// SmallDisk returns a folder with room for a size such as "512k", which lasts until the test ends.
func SmallDisk(t testing.TB, size string) string {
	t.Helper()
	NeedRoot(t)
	folder := t.TempDir()
	if err := syscall.Mount("tmpfs", folder, "tmpfs", 0, "size="+size); err != nil {
		Missing(t, "cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() {
		if err := syscall.Unmount(folder, syscall.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	return folder
}
