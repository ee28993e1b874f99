package phase

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// An owner says whose code a function is. The owners are in order of distance from the user.
type owner int

const (
	ownCode owner = iota
	installedPackage
	// library is the standard library and torch, which are never to blame.
	library
)

var (
	standardFolder = regexp.MustCompile(`/lib(64)?/python3\.\d+t?/`)
	// A checkout of torch is known by its layout.
	torchCheckout = regexp.MustCompile(`/torch/(_tensor\.py|functional\.py|serialization\.py|(nn|autograd|optim|utils|cuda|amp|distributed|_dynamo|_inductor|_functorch|fx)/)`)
	// What torch.fx and torch.compile write. Inductor names a file by its hash, in a cache that can be anywhere.
	generatedFile = regexp.MustCompile(`^<eval_with_key>|/[a-z2-7]{2}/c[a-z2-7]{51}\.`)

	systemFolder  = regexp.MustCompile(`^(/usr)?/lib(64)?/`)
	libraryFolder = regexp.MustCompile(`/lib(64)?/`)
	// The runtimes of C, C++ and Python, allocators, UCX's hooks, CUDA and torch.
	runtimeModule = regexp.MustCompile(`^(ld-|(lib)?python\d|lib(c|m|dl|rt|pthread|stdc\+\+|c\+\+|gcc_s|gomp|omp|ffi|cuda|cudart|c10\w*|torch\w*|ucm|(je|tc|mi)malloc\w*)[.-])`)
	torchFunction = regexp.MustCompile(`^(torch|at|c10d|dnnl)::`)
	// What templates, generics and static linking put into the job's own modules.
	runtimeFunction = regexp.MustCompile(`^(<?(std|core|alloc|hashbrown)::|<.* as (std|alloc)::|__|operator (new|delete)|_start$|_int_|_mid_|sysmalloc|` +
		`([mcv]|re|aligned_)alloc$|(posix_)?memalign$|strn?dup$|(mmap|mremap|clone)\d*$|start_thread$)`)
)

func ownerOf(f *record.Function) owner {
	if f.Kind == record.NativeCode {
		return nativeOwnerOf(f)
	}
	if file, installed := cutPackagesFolder(f.File); installed {
		if strings.HasPrefix(file, "torch/") {
			return library
		}
		return installedPackage
	}
	if f.Name == record.UnknownFunction || f.Name == record.OmittedFrames || strings.HasPrefix(f.File, "<frozen ") ||
		standardFolder.MatchString(f.File) || torchCheckout.MatchString(f.File) || generatedFile.MatchString(f.File) {
		return library
	}
	return ownCode
}

func nativeOwnerOf(f *record.Function) owner {
	_, installed := cutPackagesFolder(f.Module)
	switch {
	case f.Module == "" || runtimeModule.MatchString(path.Base(f.Module)) || runtimeFunction.MatchString(f.Name):
		return library
	case strings.HasPrefix(f.File, "/rustc/") || strings.Contains(f.File, "/include/c++/") || generatedFile.MatchString(f.Module):
		return library
	case installed || systemFolder.MatchString(f.Module):
		return installedPackage
	case standardFolder.MatchString(f.Module):
		return library
	// An environment, such as conda's, can be anywhere. Its libraries come with no lines of source.
	case f.File == "" && libraryFolder.MatchString(f.Module):
		return installedPackage
	default:
		return ownCode
	}
}

// cutPackagesFolder returns what follows the last folder of installed packages in a path, if there is one.
func cutPackagesFolder(file string) (after string, found bool) {
	// The two names are of one length.
	const site, dist = "/site-packages/", "/dist-packages/"
	i := max(strings.LastIndex(file, site), strings.LastIndex(file, dist))
	if i < 0 {
		return "", false
	}
	return file[i+len(site):], true
}

// language returns the kind of frame that places a stack: Python's, if it has any.
func language(stack *record.Stack) record.Kind {
	if slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return f.Function.Kind == record.PythonCode }) {
		return record.PythonCode
	}
	return record.NativeCode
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

// TorchSite is [NativeSite] for memory that torch's own C++ keeps: the innermost frame of torch's that has a name, and is not in c10, whose code only allocates.
func TorchSite(stack *record.Stack) record.Frame {
	for _, f := range stack.Frames {
		if f.Function.Kind == record.PythonCode {
			break
		}
		if strings.HasPrefix(path.Base(f.Function.Module), "libtorch") && torchFunction.MatchString(f.Function.Name) {
			return f
		}
	}
	return record.Frame{}
}

// IsOwnFile reports whether a Python file is the user's, and neither installed nor standard.
func IsOwnFile(file string) bool {
	return ownerOf(&record.Function{File: file}) == ownCode
}

// IsOwn reports whether a function is the user's, and neither installed nor standard.
func IsOwn(f *record.Function) bool {
	return ownerOf(f) == ownCode
}

// IsLibrary reports whether a function belongs to a standard library or torch.
func IsLibrary(f *record.Function) bool {
	return ownerOf(f) == library
}

// initializes reports whether a function is the part of the dynamic loader that runs the constructors of libraries.
func initializes(f *record.Function) bool {
	return f.Kind == record.NativeCode && strings.HasPrefix(path.Base(f.Module), "ld-") && (f.Name == "_dl_init" || f.Name == "_dl_start_user")
}
