package phase

import (
	"regexp"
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
)

func sourceOf(f *record.Function) source {
	if folder := packagesFolder.FindString(f.File); folder != "" {
		if strings.HasPrefix(f.File[len(folder):], "torch/") {
			return library
		}
		return installedPackage
	}
	if f.Name == record.UnknownFunction || strings.HasPrefix(f.File, "<frozen ") ||
		standardFolder.MatchString(f.File) || torchCheckout.MatchString(f.File) {
		return library
	}
	return ownCode
}

// Site returns the innermost frame of a stack outside the standard library and
// torch, or else its innermost. If that is in an installed package, caller is
// the nearest frame that is not. A frame that does not exist has a nil Function.
func Site(stack *record.Stack) (site, caller record.Frame) {
	for _, frame := range stack.Frames {
		if childStart.matches(frame.Function) {
			break
		}
		switch source := sourceOf(frame.Function); {
		case source == ownCode && site.Function == nil:
			return frame, record.Frame{}
		case source == ownCode:
			return site, frame
		case source == installedPackage && site.Function == nil:
			site = frame
		}
	}
	if site.Function == nil && len(stack.Frames) > 0 {
		site = stack.Frames[0]
	}
	return site, record.Frame{}
}

// IsLibrary reports whether a function belongs to the standard library or torch.
func IsLibrary(f *record.Function) bool {
	return sourceOf(f) == library
}

// phaseName returns the name that a function gives to a phase, or "" if its
// name says nothing.
func phaseName(f *record.Function) string {
	parts := strings.Split(f.Name, ".")
	name := parts[len(parts)-1]
	switch {
	case f.Wrapper || strings.HasPrefix(name, "<"):
		return ""
	case strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__") && len(parts) > 1:
		name = parts[len(parts)-2]
	}
	return strings.ReplaceAll(name, "/", "_")
}
