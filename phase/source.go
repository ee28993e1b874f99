package phase

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// A source says whose code a function is.
type source int

const (
	ownCode source = iota
	installedPackage
	// library is the standard library and torch, which are never to blame.
	library
)

var (
	packagesFolder = regexp.MustCompile(`^.*/(site|dist)-packages/`)
	standardFolder = regexp.MustCompile(`/lib(64)?/python3\.\d+t?/`)
	// A checkout of torch is known by its layout.
	torchCheckout = regexp.MustCompile(`/torch/(_tensor\.py|functional\.py|serialization\.py|(nn|autograd|optim|utils|cuda|amp|distributed|_dynamo)/)`)

	systemFolder = regexp.MustCompile(`^(/usr)?/lib(64)?/`)
	// The runtimes of C, C++ and Python, allocators, CUDA and torch.
	runtimeModule = regexp.MustCompile(`^(ld-|(lib)?python\d|lib(c|m|dl|rt|pthread|stdc\+\+|c\+\+|gcc_s|gomp|omp|ffi|cuda|cudart|c10\w*|torch\w*|(je|tc|mi)malloc\w*)[.-])`)
	// What templates, generics and static linking put into the job's own modules.
	runtimeFunction = regexp.MustCompile(`^(<?(std|core|alloc|hashbrown)::|<.* as (std|alloc)::|__|operator (new|delete)|_start$|_int_|_mid_|sysmalloc|` +
		`([mcv]|re|aligned_)alloc$|(posix_)?memalign$|strn?dup$|(mmap|mremap|clone)\d*$|start_thread$)`)
)

func sourceOf(f *record.Function) source {
	if f.Kind == record.NativeCode {
		return nativeSourceOf(f)
	}
	if folder := packagesFolder.FindString(f.File); folder != "" {
		if strings.HasPrefix(f.File[len(folder):], "torch/") {
			return library
		}
		return installedPackage
	}
	if f.Name == record.UnknownFunction || f.Name == record.OmittedFrames || strings.HasPrefix(f.File, "<frozen ") ||
		standardFolder.MatchString(f.File) || torchCheckout.MatchString(f.File) {
		return library
	}
	return ownCode
}

func nativeSourceOf(f *record.Function) source {
	switch {
	case f.Module == "" || runtimeModule.MatchString(path.Base(f.Module)) || runtimeFunction.MatchString(f.Name):
		return library
	case strings.HasPrefix(f.File, "/rustc/") || strings.Contains(f.File, "/include/c++/"):
		return library
	case packagesFolder.MatchString(f.Module) || systemFolder.MatchString(f.Module):
		return installedPackage
	case standardFolder.MatchString(f.Module):
		return library
	default:
		return ownCode
	}
}

// language returns the kind of frame that places a stack: Python's, if it has any.
func language(stack *record.Stack) record.Kind {
	if slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return f.Function.Kind == record.PythonCode }) {
		return record.PythonCode
	}
	return record.NativeCode
}

// Site returns the innermost frame of a stack outside the standard library and
// torch, or else its innermost. If that is in an installed package, caller is
// the nearest frame that is not. They are native only if the stack has no Python.
// A frame that does not exist has a nil Function.
func (t *Timeline) Site(stack *record.Stack) (site, caller record.Frame) {
	var innermost record.Frame
	for _, f := range slices.Backward(t.place(stack).frames) {
		switch {
		case f.source == ownCode && site.Function == nil:
			return f.Frame, record.Frame{}
		case f.source == ownCode:
			return site, f.Frame
		case f.source == installedPackage && !f.serves && site.Function == nil:
			site = f.Frame
		case innermost.Function == nil:
			innermost = f.Frame
		}
	}
	if site.Function == nil {
		return innermost, record.Frame{}
	}
	return site, record.Frame{}
}

// NativeSite returns the innermost native frame that a stack's Python code has
// called, leaving out the runtimes and torch. Its Function is nil if there is none.
func NativeSite(stack *record.Stack) (site record.Frame) {
	for _, f := range stack.Frames {
		switch kind := f.Function.Kind; {
		case kind == record.PythonCode:
			return site
		case kind == record.NativeCode && site.Function == nil && !IsLibrary(f.Function):
			site = f
		}
	}
	return record.Frame{}
}

// IsOwnFile reports whether a Python file is the user's, and neither installed nor standard.
func IsOwnFile(file string) bool {
	return sourceOf(&record.Function{File: file}) == ownCode
}

// IsOwn reports whether a function is the user's, and neither installed nor standard.
func IsOwn(f *record.Function) bool {
	return sourceOf(f) == ownCode
}

// IsLibrary reports whether a function belongs to a standard library or torch.
func IsLibrary(f *record.Function) bool {
	return sourceOf(f) == library
}

// phaseName returns the name that a function gives to a phase, or "" if its
// name says nothing.
func phaseName(f *record.Function) string {
	if f.Kind == record.NativeCode {
		return nativePhaseName(f.Name)
	}
	parts := strings.Split(f.Name, ".")
	name := parts[len(parts)-1]
	switch {
	case f.Wrapper || strings.HasPrefix(name, "<"):
		return ""
	case isSpecial(f) && len(parts) > 1:
		name = parts[len(parts)-2]
	}
	return strings.ReplaceAll(name, "/", "_")
}

// isSpecial reports whether the interpreter calls a method by itself.
func isSpecial(f *record.Function) bool {
	name := f.PlainName()
	return strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__")
}

var (
	innermostArguments = regexp.MustCompile(`<[^<>]*>`)
	identifier         = regexp.MustCompile(`^\w+$`)
)

// nativePhaseName returns the last part of a name, unless that is main, an operator or a closure.
func nativePhaseName(name string) string {
	for innermostArguments.MatchString(name) {
		name = innermostArguments.ReplaceAllString(name, "")
	}
	name = strings.TrimSuffix(name, "::")
	if name = name[strings.LastIndex(name, ":")+1:]; name == "main" || !identifier.MatchString(name) {
		return ""
	}
	return name
}

// initializes reports whether a function is the loader's that runs the constructors of libraries.
func initializes(f *record.Function) bool {
	return f.Kind == record.NativeCode && strings.HasPrefix(path.Base(f.Module), "ld-") && (f.Name == "_dl_init" || f.Name == "_dl_start_user")
}
