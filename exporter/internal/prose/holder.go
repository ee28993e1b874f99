package prose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// HeldBy says who holds the memory of a finding, in words that can follow "held by". It is
// empty if the process was never searched. The result may not be printable.
func HeldBy(f *diagnose.Finding, process *diagnose.Process) string {
	var texts []string
	for i := range f.Holders {
		texts = append(texts, holder(&f.Holders[i], StepUnit(process)))
	}
	return strings.Join(texts, ", and by ")
}

// ItemHolder is [HeldBy] for an item of an inventory.
func ItemHolder(item *diagnose.Item) string {
	if item.Rest {
		return "the rest: tensors of the step under way, native code, and holders not listed"
	}
	return holder(&item.Holder, "step") + when(item.Foreign, ", outside PyTorch's allocator")
}

var reasons = map[diagnose.Reason]string{
	diagnose.SearchPending:    "the search has yet to end",
	diagnose.TracingEnded:     "tracing ended first",
	diagnose.ProcessEnded:     "the process ended first",
	diagnose.NoContainerGrew:  "no container or cycle was seen to take most of the growth",
	diagnose.BlockMoved:       "its block was not found twice in the same place",
	diagnose.NoObjectHoldsAll: "no Python object was found to hold most of it, so native code may",
}

func holder(h *diagnose.Holder, unit string) string {
	text := h.Expression()
	switch {
	case h.Recorded != "":
		return h.Recorded
	case h.Kind == record.ByUnknown:
		return "unknown: " + cmp.Or(h.Message, reasons[h.Reason], "native code, or an object that was not found")
	case h.Kind == record.ByCycle:
		return fmt.Sprintf("nothing reachable: a cycle %s, waiting for the collector", strings.Join(slices.Concat(h.Cycle, h.Cycle[:min(1, len(h.Cycle))]), " -> "))
	case h.Kind == record.ByTraceback:
		return "the traceback of the failure before, through the frames of the call that failed"
	case h.Common:
		text = "objects under " + text
	case h.Kind == record.ByGraph:
		text = "the autograd graph behind " + text
	case h.Kind == record.ByGradient:
		text = fmt.Sprintf("the .grad of %s under %s", count(h.Blocks, "parameter"), text)
	case h.Role == record.Parameter:
		text = count(h.Blocks, "parameter") + " under " + text
	}
	if details := holderDetails(h, unit); details != nil {
		return text + " (" + strings.Join(details, "; ") + ")"
	}
	return text
}

func holderDetails(h *diagnose.Holder, unit string) (details []string) {
	if 0 <= h.Container && h.Container < len(h.Path) {
		details = append(details, container(h, unit))
	}
	// The path may stand for several containers.
	if last := len(h.Path) - 1; h.Types != nil && last > 0 && h.Path[last].Text == "[*]" && h.Blocks >= 2*h.Path[last].Length {
		details = append(details, humanize.Comma(h.Blocks)+" entries in all")
	}
	// A way through a library's internals does not show whose object it ends in.
	if hook := slices.IndexFunc(h.Path, func(l record.Link) bool { return strings.HasPrefix(l.Text, ".__") }); hook >= 0 {
		if own := slices.IndexFunc(h.Path[hook:], func(l record.Link) bool { return l.Own }); own >= 0 {
			details = append(details, "in a "+h.Path[hook+own].Type)
		}
	}
	if h.Types != nil {
		details = append(details, "mostly "+english.OxfordWordSeries(h.Types, "and"))
	}
	if h.Scope != "" {
		details = append(details, h.Scope)
	}
	if h.InStep && h.Rivals == 0 {
		details = append(details, "likely, as it alone grows in step, though no reference to the memory was found")
	} else if h.InStep {
		details = append(details, "a guess, as it grows in step, and so "+english.PluralWord(h.Rivals, "does", "do")+" "+count(int64(h.Rivals), "other container"))
	}
	return details
}

func container(h *diagnose.Holder, unit string) string {
	link := &h.Path[h.Container]
	text := link.Container + " of " + humanize.Comma(link.Length)
	if link.Limit > 0 {
		text += ", at most " + humanize.Comma(link.Limit)
	}
	if h.NewEntries > 0 {
		return text + ", +" + humanize.Comma(h.NewEntries)
	}
	if pace := perStep(h.EntriesPerStep, unit); pace != "" {
		return text + ", " + when(h.Approximate, "about ") + pace
	}
	return text
}

// perStep words the growth of a count, or returns "" if there is none.
func perStep(entries float64, unit string) string {
	switch {
	case entries <= 0 || math.IsInf(entries, 0) || math.IsNaN(entries):
		return ""
	case entries < 0.75:
		return fmt.Sprintf("+1 every %.0f %ss", max(1/entries, 2), unit)
	}
	return fmt.Sprintf("+%s a %s", humanize.Comma(int64(math.Round(entries))), unit)
}
