// Package testenv gives tests the things that they need from outside Go:
// privilege, interpreters, PyTorch, a C compiler and servers.
//
// Most of them are put in a cache by test/provision.sh. A test that asks for
// something absent is skipped with the reason, except in CI, where it fails.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing ends a test that cannot run on this machine. It skips the test, or
// fails it if CI is set: there, a skip would hide that nothing was checked.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// NeedRoot ends the test unless it runs as root. make check sets MEMPHASE_NO_ROOT, so
// that it runs the same tests for everyone.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 || os.Getenv("MEMPHASE_NO_ROOT") != "" {
		Missing(t, "needs root; make test gets it through sudo")
	}
}

// Repeats returns n, or a tenth of it under -short.
func Repeats(n int) int {
	if testing.Short() {
		return (n + 9) / 10
	}
	return n
}

// Size returns the size of a test of scale: full, or under -short one that still reaches the same code.
func Size(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// Root returns the root of the repository.
func Root(t testing.TB) string {
	t.Helper()
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "go.mod")) {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod in or above %q", startDir)
		}
	}
}

// startDir is the package's folder, wherever a test has moved to since.
var startDir, _ = os.Getwd()

// Cache returns the folder that test/provision.sh fills.
func Cache(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("MEMPHASE_CACHE"); dir != "" {
		return dir
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "memphase")
}

// Program returns the path of the first of names that is on PATH.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, "%s is not on PATH", names[0])
	return ""
}

// Chromium returns the path of a Chromium or Chrome browser.
func Chromium(t testing.TB) string {
	t.Helper()
	return Program(t, "chromium", "chromium-browser", "google-chrome")
}

// Jaeger returns the path of Jaeger's all-in-one binary, and the folder to
// give it as --query.static-files.
func Jaeger(t testing.TB) (binary, ui string) {
	t.Helper()
	return provisioned(t, "jaeger", "jaeger/jaeger"), provisioned(t, "jaeger-ui", "jaeger/ui")
}

// Kernel returns the path of a bootable image of a Linux series such as "6.1".
func Kernel(t testing.TB, series string) string {
	t.Helper()
	return provisioned(t, "linux-"+series, "linux-"+series+"/vmlinuz")
}

// Arm64 returns a folder with an arm64 kernel, a root file system, and a cache for it.
func Arm64(t testing.TB) string {
	t.Helper()
	return provisioned(t, "arm64", "arm64")
}

// provisioned returns a path in the cache, once the part that it belongs to is
// completely installed.
func provisioned(t testing.TB, part, path string) string {
	t.Helper()
	cache := Cache(t)
	path = filepath.Join(cache, path)
	if !exists(filepath.Join(cache, "complete", part)) || !exists(path) {
		Missing(t, "%s is not installed; run test/provision.sh %s", path, part)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
