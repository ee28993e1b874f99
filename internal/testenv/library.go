package testenv

import (
	"path/filepath"
	"testing"
)

// allocators holds the part that brings each allocator, and its file in the
// cache. The system's has a version number after that name.
var allocators = map[string]struct{ part, file string }{
	"jemalloc": {"allocators", "libjemalloc.so"},
	"tcmalloc": {"allocators", "libtcmalloc.so"},
	"mimalloc": {"mimalloc", "libmimalloc.so"},
}

// Allocator returns the path, for LD_PRELOAD, of "jemalloc", "tcmalloc" or
// "mimalloc": the provisioned one, or else the system's.
func Allocator(t testing.TB, name string) string {
	t.Helper()
	allocator, ok := allocators[name]
	if !ok {
		t.Fatalf("no allocator is called %q", name)
	}
	if !exists(filepath.Join(Cache(t), "complete", allocator.part)) {
		if path := systemLibrary(allocator.file + ".[0-9]"); path != "" {
			return path
		}
	}
	return provisioned(t, allocator.part, filepath.Join(allocator.part, "lib", allocator.file))
}

// systemLibrary returns the path of a library whose name matches, or "".
func systemLibrary(pattern string) string {
	for _, folder := range []string{"/usr/local/lib", "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib"} {
		if paths, _ := filepath.Glob(filepath.Join(folder, pattern)); len(paths) > 0 {
			return paths[len(paths)-1]
		}
	}
	return ""
}
