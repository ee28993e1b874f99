package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// remedies are for paths through objects that are not to be emptied by hand. Each takes the path to the object.
var remedies = map[string]string{
	"_lru_cache_wrapper": "%s caches its results: give it a smaller maxsize, or call its cache_clear(); a cache on a method keeps each instance too",
	"Queue":              "whoever reads %s falls behind: give it a maxsize",
	"SimpleQueue":        "whoever reads %s falls behind: use a Queue with a maxsize",
	"StringIO":           "%s only grows: write it out and truncate it",
	"Task":               "these tasks never end: cancel or await them",
	"traceback":          "a kept exception keeps the variables of all its frames: keep str(error), or call traceback.clear_frames",
}

// advice says what to do about a leak that the keeper holds, or "" if it adds nothing.
func (k *keeper) advice(earlier *keeper) string {
	upTo := func(at int) string { return (&record.Holder{Path: k.Path[:at+1]}).Expression() }
	at, _ := k.container(earlier)
	container := k.Expression()
	if at >= 0 {
		container = upTo(at)
	}
	if k.Kind == record.ByCycle {
		return "break the cycle, as with a weakref, or call gc.collect() every few steps; see whether a library has called gc.disable()"
	}
	for i, link := range k.Path {
		if remedy := remedies[link.Type]; strings.Contains(remedy, "%s") && i == at-1 {
			return fmt.Sprintf(remedy, upTo(i))
		} else if remedy != "" && !strings.Contains(remedy, "%s") && i >= at {
			return remedy
		}
	}

	var name string
	if at >= 0 {
		name = k.Path[at].Text
	}
	switch {
	case k.Kind == record.ByGraph:
		return fmt.Sprintf("put .item() or .detach() on what goes into %s, or run this under torch.no_grad() if it needs no backward pass", container)
	case at < 0:
		return ""
	case strings.HasSuffix(k.Path[at].Container, " chain"):
		return fmt.Sprintf("each link of %s keeps all those before it: cut the chain, or make the link a weakref", container)
	case strings.HasPrefix(name, "._") && strings.HasSuffix(name, "_hooks"):
		return "a hook is registered again and again: register it once, or call remove() on its handle"
	case at > 0 && !k.Path[at-1].Own && (strings.HasPrefix(name, "._") || strings.HasPrefix(name, ".<") && !strings.Contains(name, ">.")):
		return fmt.Sprintf("something is handed to %s in every step, and never taken back: look for the call that releases it", upTo(at-1))
	case k.Kind == record.ByGradient:
		return fmt.Sprintf("drop the old entries of %s, or their gradients with zero_grad(set_to_none=True)", container)
	case k.pool.Layer.IsTensors() && k.role == record.OtherRole && !slices.ContainsFunc(k.Path[at:], func(l record.Link) bool { return l.Own }):
		return fmt.Sprintf("clear %s once it has been used, or cap it; if one number is enough, keep .item() and not a tensor or a view of one", container)
	}
	return fmt.Sprintf("clear %s once it has been used, or cap it", container)
}
