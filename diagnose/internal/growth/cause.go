package growth

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// IsGuess reports whether a finding's site may only have found Python's arenas full.
func IsGuess(f *diagnose.Finding) bool {
	return f.Pool.Layer == record.Python && f.Confidence == diagnose.Low && !f.HolderNamed()
}

// SameCause reports whether the cause of some growth explains slower growth too.
func SameCause(f, slower *diagnose.Finding) bool {
	switch {
	// A GPU has a limit of its own, which must not go unmentioned.
	case slower.Pool.Layer.IsOnDevice() && slower.Pool != f.Pool:
		return false
	case f.Part().Key() == slower.Part().Key():
		return true
	// Arenas come a MiB at a time, so slow growth seems to jump.
	case IsGuess(slower):
		return f.Period == 0 && slower.BytesPerStep <= 2*f.BytesPerStep
	case f.Period != slower.Period:
		return false
	case f.HolderNamed() && slower.HolderNamed():
		return sameContainer(&f.Holders[0], &slower.Holders[0]) && (f.Pool == slower.Pool || !hasOtherHolder(f, slower))
	case f.Phase != slower.Phase:
		return false
	case diagnose.SamePlace(f.Site, slower.Site):
		return true
	default:
		// The lines of a model's layers are all one call.
		return phase.IsPass(f.Phase) && f.Kind == slower.Kind
	}
}

// hasOtherHolder reports whether some growth has a holder that the slower growth lacks, as the heap's small lines together can.
func hasOtherHolder(f, slower *diagnose.Finding) bool {
	return slices.ContainsFunc(f.Holders, func(h diagnose.Holder) bool {
		return !slices.ContainsFunc(slower.Holders, func(other diagnose.Holder) bool { return sameContainer(&h, &other) })
	})
}

// sameContainer reports whether two holders keep memory in the same way, by paths that agree up to the first element of a container.
func sameContainer(a, b *diagnose.Holder) bool {
	if a.Kind != b.Kind || a.Common != b.Common {
		return false
	}
	if a.Kind == record.ByCycle {
		return slices.Equal(a.Cycle, b.Cycle)
	}
	return containerPath(a) == containerPath(b) && parameters(a) == parameters(b) || leadsThrough(a, b) || leadsThrough(b, a)
}

// leadsThrough reports whether the path of one holder goes through the container that grows in another.
func leadsThrough(h, other *diagnose.Holder) bool {
	n := other.Container + 1
	return other.EntriesPerStep > 0 && n <= len(h.Path) && h.Scope == other.Scope &&
		slices.EqualFunc(h.Path[:n], other.Path[:n], func(a, b record.Link) bool { return a.Text == b.Text })
}

func containerPath(h *diagnose.Holder) string {
	container, _, _ := strings.Cut(h.Expression(), "[*]")
	return container
}

// parameters counts the parameters of a holder that is a module, which tells two modules under one path apart.
func parameters(h *diagnose.Holder) int64 {
	if h.Kind == record.ByGradient || h.Kind != record.ByGraph && h.Role == record.Parameter {
		return h.Blocks
	}
	return 0
}

// Advice says what to try about a leak whose holder is not known.
func Advice(f *diagnose.Finding, addsBlocks bool) diagnose.Advice {
	innermost := cmp.Or(f.Native.Function, f.Site.Function)
	native := innermost != nil && innermost.Kind == record.NativeCode
	var remedy diagnose.Remedy
	switch layer := f.Pool.Layer; {
	case !addsBlocks:
		remedy = diagnose.CapSwellingBuffer
	case layer == record.Heap && native:
		remedy = diagnose.FindMissingFree
	case layer == record.Mmap && native:
		remedy = diagnose.FindMissingMunmap
	case layerRemedies[layer] != "":
		remedy = layerRemedies[layer]
	case slices.Contains(strings.Split(f.Phase, "/"), "forward"):
		remedy = diagnose.FindGraphHolder
	default:
		remedy = diagnose.FindTensorHolder
	}
	return diagnose.Advice{Remedy: remedy}
}

var layerRemedies = map[record.Layer]diagnose.Remedy{
	record.CUDADriver: diagnose.FreeDriverMemory,
	record.Pinned:     diagnose.ReusePinnedBuffer,
	record.Heap:       diagnose.FindHeapHolder,
	record.Python:     diagnose.FindObjectHolder,
	record.Mmap:       diagnose.FindMappingHolder,
	record.Shm:        diagnose.UnlinkSegments,
}
