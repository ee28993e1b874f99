package phase

import (
	"slices"
	"strings"
)

// Ends reports whether the innermost part of a phase's path is one of some names.
func Ends(path string, names ...string) bool {
	return slices.Contains(names, path[strings.LastIndexByte(path, '/')+1:])
}

// IsPass reports whether a phase is a pass through a model, forward or backward.
func IsPass(path string) bool {
	return Ends(path, forward, backward, recompute)
}

// InCompileWorker reports whether a phase is one that only the worker processes of torch.compile have.
func InCompileWorker(path string) bool {
	return slices.Contains(strings.Split(path, "/"), "compile_worker")
}

// Outer returns the outermost part of a phase's name.
func Outer(path string) string {
	outer, _, _ := strings.Cut(path, "/")
	return outer
}

// Within reports whether a phase is another, or is nested in it.
func Within(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", outer+"/")
}
