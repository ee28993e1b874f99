package probe

import (
	"slices"
	"strings"
)

// A Role says what the mappings are for that a piece of code makes.
type Role int

// The roles.
const (
	AnyCode Role = iota
	Glibc
	Loader
	Interpreter
	// Malloc is a malloc that replaces glibc's.
	Malloc
	// Wrapper stands in for mmap, and maps what its caller asks for.
	Wrapper
)

// RoleByExports returns the role of a file that exports a symbol, or AnyCode if the symbol says nothing.
func RoleByExports(symbol string) Role {
	switch symbol {
	case "malloc", "mi_malloc", "tc_malloc", "mallocx", "je_malloc":
		return Malloc
	case "mmap", "ucm_mmap":
		return Wrapper
	}
	return AnyCode
}

// RoleOf goes by the name of a file.
func RoleOf(name string) Role {
	switch base := Stem(name); {
	case base == "libc":
		return Glibc
	case base == "ld":
		return Loader
	case strings.HasPrefix(base, "libpython"):
		return Interpreter
	case slices.ContainsFunc([]string{"libjemalloc", "libtcmalloc", "libmimalloc"}, func(prefix string) bool { return strings.HasPrefix(base, prefix) }):
		return Malloc
	default:
		return AnyCode
	}
}

// Role also knows an interpreter that is linked into its program. l may be nil.
func (l *Library) Role() Role {
	switch {
	case l == nil:
		return AnyCode
	case l.Python != nil || l.PythonErr != nil:
		return Interpreter
	default:
		return RoleOf(l.Name)
	}
}

// Stem returns a library's name without the hash that wheels put after it, or its version.
func Stem(name string) string {
	return name[:strings.IndexAny(name+".", ".-")]
}
