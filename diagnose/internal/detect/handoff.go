package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// followHandoffs gives the blocks that one holder keeps from a pool's threads to the last of the lines that woke those threads.
// A thread that finishes one line's work goes on to the work that later lines have queued behind it, with no new wake.
// So blocks can seem to be from a line before their own, and hardly ever from one after.
func followHandoffs(growing []diagnose.Finding) {
	for i := range growing {
		for _, later := range growing {
			if f := &growing[i]; haveSameArrays(f, &later) && later.Site.Line > f.Site.Line {
				f.Stack, f.Phase, f.Site, f.Caller = later.Stack, later.Phase, later.Site, later.Caller
			}
		}
	}
}

// haveSameArrays reports whether one holder has the blocks of two findings, which a pool has made for lines of one function.
func haveSameArrays(a, b *diagnose.Finding) bool {
	return isHandedOff(a) && isHandedOff(b) && a.Pool == b.Pool && a.Site.Function == b.Site.Function &&
		a.HolderNamed() && b.HolderNamed() && a.Holders[0].Expression() == b.Holders[0].Expression()
}

func isHandedOff(f *diagnose.Finding) bool {
	return f.Stack != nil && slices.ContainsFunc(f.Stack.Frames, func(frame record.Frame) bool { return frame.Function.Name == record.WokenBy })
}
