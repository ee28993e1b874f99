package testenv

import "testing"

// Glibc returns the path of the system's C library.
func Glibc(t testing.TB) string {
	t.Helper()
	path := systemLibrary("libc.so.6")
	if path == "" {
		Missing(t, "glibc is not installed")
	}
	return path
}
