package detect

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cause"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// recognize gives growth the advice of a known cause, and shows the native frame if that is to blame.
func recognize(f *diagnose.Finding) {
	if _, ofThreads := diagnose.FactIn[diagnose.ThreadsRunning](f.Evidence); ofThreads || f.Blockless {
		return
	}
	seen := cause.Seen{Container: -1, Frames: f.Stack.Frames}
	if f.HolderNamed() {
		h := &f.Holders[0]
		seen.Path, seen.Container, seen.Entries = h.Path, h.Container, h.Types
		// What the job's own container or graph keeps is the job's doing, whichever library made it.
		if h.Kind == record.ByGraph || !h.InStep && !belongsToLibrary(h) {
			seen.Frames = nil
		}
	}
	if match, ok := cause.Find(seen); ok {
		f.Advice = diagnose.Advice{Remedy: diagnose.Remedy(match.Name), Subject: match.Subject}
		if match.Frame.Function != nil && match.Frame.Function.Kind == record.NativeCode {
			f.Native = match.Frame
		}
	}
	if !f.HolderNamed() && f.Native.Function == nil && (f.Pool.Layer == record.Heap || f.Pool.Layer == record.Mmap) {
		f.Native = phase.TorchSite(f.Stack)
	}
}

// sameKnownCause reports whether two findings under one limit have the same known cause, in the same object if the cause is about one.
func sameKnownCause(f, slower *diagnose.Finding) bool {
	c, known := cause.Named(string(f.Advice.Remedy))
	if !known {
		return false
	}
	oneLimit := f.Pool == slower.Pool || !f.Pool.Layer.IsOnDevice() && !slower.Pool.Layer.IsOnDevice()
	sameObject := f.Advice.Subject == slower.Advice.Subject || f.Advice.Subject == "" || slower.Advice.Subject == ""
	return oneLimit && f.Advice.Remedy == slower.Advice.Remedy && (sameObject || !strings.Contains(c.Why, "{}"))
}

// belongsToLibrary reports whether a holder's container is in an object of a class that is not the user's, or under a library's module,
// or out of the reach of every variable.
func belongsToLibrary(h *diagnose.Holder) bool {
	return h.Scope == record.NoVariable || slices.ContainsFunc(h.Path[:max(h.Container, 0)], func(l record.Link) bool { return l.Type != "" && !l.Own })
}
