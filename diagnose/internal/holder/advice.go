package holder

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// advice says what to do about a leak that the holder keeps. It has no remedy if the holder suggests none.
// A known cause overrules it.
func (u *usage) advice(earlier *usage) diagnose.Advice {
	if u.Kind == record.ByCycle {
		return diagnose.Advice{Remedy: diagnose.BreakHeldCycle}
	}
	if remedy := diagnose.HiddenRemedy(&u.Holder); remedy != "" {
		return diagnose.Advice{Remedy: remedy}
	}
	about := func(remedy diagnose.Remedy, link int) diagnose.Advice {
		return diagnose.Advice{Remedy: remedy, Subject: (&record.Holder{Path: u.Path[:link+1]}).Expression()}
	}
	at, _ := u.container(earlier)
	switch {
	case at < 0 && u.Kind == record.ByGraph:
		return about(diagnose.DetachGraph, len(u.Path)-1)
	case at < 0 && len(u.Path) > 0 && u.types != nil:
		// The entries were counted, though the container was not read again, as when it had just moved.
		return about(diagnose.ClearContainer, len(u.Path)-1)
	case at < 0 && len(u.Path) > 0:
		return about(diagnose.DropHolders, len(u.Path)-1)
	case at < 0:
		return diagnose.Advice{}
	}
	name := u.Path[at].Text
	private := strings.HasPrefix(name, "._") || strings.HasPrefix(name, ".<") && !strings.Contains(name, ">.")
	switch {
	case u.Kind == record.ByGraph:
		return about(diagnose.DetachGraph, at)
	case strings.HasSuffix(u.Path[at].Container, " chain"):
		return about(diagnose.CutChain, at)
	case at > 0 && !u.Path[at-1].Own && private:
		return about(diagnose.ReleaseFromLibrary, at-1)
	case u.Kind == record.ByGradient:
		return about(diagnose.DropOldGradients, at)
	case u.pool.Layer.IsTensors() && u.role == record.OtherRole && !slices.ContainsFunc(u.Path[at:], func(l record.Link) bool { return l.Own }):
		return about(diagnose.ClearTensors, at)
	}
	return about(diagnose.ClearContainer, at)
}
