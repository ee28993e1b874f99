package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// mergeCauses makes one finding of the growth that has one cause, at its fastest line.
func mergeCauses(growth []Finding) (merged []Finding) {
	const alone = "of this line alone: "
	slices.SortStableFunc(growth, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(flag(a.isGuess()), flag(b.isGuess())), cmp.Compare(b.BytesPerStep, a.BytesPerStep), cmp.Compare(a.Site.Line, b.Site.Line))
	})
	for _, f := range growth {
		i := slices.IndexFunc(merged, func(first Finding) bool { return first.explains(&f) })
		if i < 0 {
			merged = append(merged, f)
			continue
		}
		first := &merged[i]
		if first.Also = append(first.Also, f.part()); first.Pool == f.Pool {
			first.Bytes, first.BytesPerStep = first.Bytes+f.Bytes, first.BytesPerStep+f.BytesPerStep
			first.Evidence = alone + strings.TrimPrefix(first.Evidence, alone)
		}
	}
	return merged
}

// isGuess reports whether the finding's line may only have found Python's arenas full.
func (f *Finding) isGuess() bool {
	return f.Pool.Layer == record.Python && f.Confidence == Low && !f.HolderNamed()
}

// explains reports whether slower growth has the same cause.
func (f *Finding) explains(other *Finding) bool {
	outer := func(f *Finding) string { name, _, _ := strings.Cut(f.Phase, "/"); return name }
	switch {
	// A GPU has a limit of its own, which must not go unmentioned.
	case onDevice(other.Pool) && other.Pool != f.Pool:
		return false
	// Arenas come a MiB at a time, so slow growth seems to jump.
	case other.isGuess():
		return f.Period == 0 && other.BytesPerStep <= 2*f.BytesPerStep
	case f.Period != other.Period:
		return false
	case f.HolderNamed() && other.HolderNamed():
		return f.container() == other.container() && (outer(f) == outer(other) || f.Hold == record.ByCycle || f.Hold == record.ByGraph)
	case f.Phase != other.Phase:
		return false
	case place(f.Site) == place(other.Site):
		return true
	default:
		// The lines of a model's layers are all one call.
		return phase.Ends(f.Phase, "forward", "backward") && f.Kind == other.Kind
	}
}

// container returns the holder up to its first element, and without its figures.
func (f *Finding) container() string {
	holder, _, _ := strings.Cut(f.Holder, " (")
	holder, _, _ = strings.Cut(holder, "[*]")
	return holder
}
