package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// Severity says whether a finding needs action.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Note    Severity = "note"
)

// Confidence says how good the evidence for a finding is.
type Confidence string

// The degrees of confidence.
const (
	High   Confidence = "high"
	Medium Confidence = "medium"
	Low    Confidence = "low"
)

// ConfidenceDespite starts from High, and drops a degree for each doubt that holds.
func ConfidenceDespite(doubts ...bool) Confidence {
	degrees := []Confidence{High, Medium, Low}
	for _, doubt := range doubts {
		if doubt && len(degrees) > 1 {
			degrees = degrees[1:]
		}
	}
	return degrees[0]
}

// AtMost returns the lower of two degrees.
func (c Confidence) AtMost(most Confidence) Confidence {
	if c == High || most == Low {
		return most
	}
	return c
}

// A Finding is a verdict on the memory born at one site in one phase.
type Finding struct {
	Kind       Kind
	Severity   Severity
	Confidence Confidence
	Process    record.ProcessID
	PID        int
	Pool       record.Pool
	// Phase is where the memory was born.
	Phase string
	// Site is the innermost frame outside the standard library and torch. It is native
	// only if the stack has no Python, and its Function is nil if the stack has no frames.
	Site record.Frame
	// Caller is the nearest frame of the user's own code if Site lies in an
	// installed package. Otherwise its Function is nil.
	Caller record.Frame
	// Native is the innermost native frame under Python's that is no runtime's, or has a nil Function.
	Native record.Frame
	// Stack has the most memory of the stacks that share the site. It has no frames if there is no site.
	Stack *record.Stack

	// Bytes have piled up since FirstStep, the first step that grew. If BytesPerStep is
	// zero nothing grows, and Bytes is the size of the memory in question in FirstStep.
	Bytes        int64
	BytesPerStep int64
	FirstStep    int
	// BytesPerSecond is the rate at which the growth fills memory, in real time. On the host it counts resident bytes.
	BytesPerSecond float64
	// Period is the number of steps between jumps, or zero if there are none or they are irregular.
	Period int
	// Also lists the other sites and layers that have the same cause. The figures above include the parts in the same pool, and the Included ones.
	Also []Part
	// Summed is set if the figures include other sites, while the Evidence is of Site alone.
	Summed bool
	// Blurred is set if some steps may be several, so that BytesPerStep is an upper bound.
	Blurred bool
	// Estimated is set if Bytes rest on only some of the steps.
	Estimated bool
	// Swells is set if the blocks are no more in number, but ever larger.
	Swells bool
	// Blockless is set if counters show the growth, and no blocks that could have a holder.
	Blockless bool

	// SpareCache is the free cache that leaking CUDA tensors fill before the GPU's total grows.
	SpareCache int64
	// Forecast is nil unless the growth is heading for a known limit.
	Forecast *Forecast
	// Sketch is nil unless the finding is about growth.
	Sketch *Sketch

	Evidence []Fact
	Advice   Advice
	// Holders keep most of the memory, the largest first. There are none if the process was never searched,
	// and one of unknown kind if the searches could not tell. HolderStep is the number of the search's step.
	Holders    []Holder
	HolderStep int64

	// Failure is the time of the failure that the finding is, or had a part in. If the job
	// turns out to have recovered from the failure, the severity falls back to Otherwise.
	Failure   time.Time
	Otherwise Severity
	// Postmortem is set for OutOfMemory, and Release for CostlyRelease.
	Postmortem *Postmortem
	Release    *Release
}

// A Part is a site that has been merged into a finding.
type Part struct {
	Pool                record.Pool
	Phase               string
	Site, Caller        record.Frame
	Bytes, BytesPerStep int64
	// Included is set for a part in another layer of the host's that is too large to leave out of the finding's figures.
	Included bool
}

// A Forecast says when growth will reach a limit, counting from the last step that was seen.
type Forecast struct {
	// Scope and Subject are as in a [record.PressureEvent].
	Scope   record.Scope
	Subject string
	// Room includes the GPU's for managed memory, which is the only memory of a GPU to end at a limit of the host's.
	Room int64
	// Seconds and Steps allow for all that grows under the same limit.
	Seconds, Steps float64
}

// A Sketch is the shape of a finding's growth.
type Sketch struct {
	// Levels are the bytes at the ends of steps that are evenly spread, from First to Last.
	Levels []int64
	// First and Last are the numbers that reports show.
	First, Last int64
	// Of says what the levels measure.
	Of Measure
}

// A Measure is a total that is measured whole. One stands in for a sketch if the finding's own sites are known for too few steps.
type Measure string

// The measures.
const (
	OwnSites        Measure = ""
	GPUTensors      Measure = "gpu-tensors"
	AnonymousMemory Measure = "anonymous-memory"
	HeapBlocks      Measure = "heap-blocks"
	MappedPages     Measure = "mapped-pages"
	GPUDriver       Measure = "gpu-driver"
	// GPUUntraced is what NVML sees of a process beyond its layers.
	GPUUntraced Measure = "gpu-untraced"
)

// A Release is what it costs a process to give device memory back, and whether anyone needed the room.
type Release struct {
	// Freeing and Regrowing are the time in the driver's calls, and Share is their part of all steps but the first.
	Freeing, Regrowing time.Duration
	Share              float64
	// Others is the most that other processes, or other phases of this one, took of the GPU.
	// Together adds the most that this process took. Limit is zero if the two are not known.
	Others, Together, Limit int64
}

// Needed reports whether the others would not have fitted without the release.
func (r *Release) Needed() bool { return r.Together > r.Limit }

// AddEvidence appends facts. It leaves alone the copies of the finding that share its list.
func (f *Finding) AddEvidence(facts ...Fact) {
	f.Evidence = append(slices.Clip(f.Evidence), facts...)
}

// FactIn returns the first fact of a type in a list, if there is one.
func FactIn[T Fact](facts []Fact) (fact T, found bool) {
	for _, f := range facts {
		if fact, found = f.(T); found {
			break
		}
	}
	return fact, found
}

// Includes reports whether the finding's figures include those of one of its parts.
func (f *Finding) Includes(part Part) bool { return part.Pool == f.Pool || part.Included }

// Part returns the finding's own site, with the finding's figures.
func (f *Finding) Part() Part {
	return Part{Pool: f.Pool, Phase: f.Phase, Site: f.Site, Caller: f.Caller, Bytes: f.Bytes, BytesPerStep: f.BytesPerStep}
}

// OwnPart is [Finding.Part] without the figures of the other parts.
func (f *Finding) OwnPart() Part {
	own := f.Part()
	for _, part := range f.Also {
		if f.Includes(part) {
			own.Bytes, own.BytesPerStep = own.Bytes-part.Bytes, own.BytesPerStep-part.BytesPerStep
		}
	}
	return own
}

// Key identifies a part within a process, whatever its figures.
func (p Part) Key() string {
	return fmt.Sprintf("%s %d %s %s %s", p.Pool.Name(), p.Pool.Device, p.Phase, cmp.Or(PlaceOf(p.Site), "-"), cmp.Or(PlaceOf(p.Caller), "-"))
}

// Key identifies a finding while its figures change. Recordings keep the keys that were exported.
func (f *Finding) Key() string {
	return fmt.Sprint(f.Kind, " ", f.Process, " ", f.Part().Key())
}

// Subjects identify the memory that a finding is about, whichever kind it is taken for. Its own site comes first.
func (f *Finding) Subjects() []string {
	// These kinds are about an event, so another finding may be about the memory of the same site.
	class := "memory"
	if slices.Contains([]Kind{OutOfMemory, CostlyRelease, RemovedByOther, Orphaned}, f.Kind) {
		class = string(f.Kind)
	} else if f.Pool.Layer == record.Heap && (f.Kind == Fragmented || f.Kind == CachedNotReturned) {
		class = "free pages"
	}
	var subjects []string
	for _, part := range append([]Part{f.Part()}, f.Also...) {
		subjects = append(subjects, fmt.Sprint(class, " ", f.Process, " ", part.Key()))
	}
	return subjects
}

// OwnFrame returns the nearest frame of the user's own code, or else the site.
func (f *Finding) OwnFrame() record.Frame {
	return cmp.Or(f.Caller, f.Site)
}

// Grows reports whether the finding is of growth that goes on.
func (f *Finding) Grows() bool { return f.BytesPerStep > 0 }

// IsRemainder reports whether the finding is what the others leave of a total's growth. No probe has seen its blocks.
func (f *Finding) IsRemainder() bool {
	_, is := FactIn[TotalRise](f.Evidence)
	return is
}

// IsSampled reports whether the finding's figures are from samples of malloc.
func (f *Finding) IsSampled() bool {
	_, inWindow := FactIn[HeapSampled](f.Evidence)
	_, inBursts := FactIn[HeapSurvived](f.Evidence)
	return inWindow || inBursts
}

// Touches reports whether the finding, or a part of it, is in a layer.
func (f *Finding) Touches(layer record.Layer) bool {
	return f.Pool.Layer == layer || slices.ContainsFunc(f.Also, func(p Part) bool { return p.Pool.Layer == layer })
}

// SwellsHeapLine reports whether a finding of a process is of tensors that mostly count as heap, because pauses hid their births.
func (f *Finding) SwellsHeapLine(p *record.Process) bool {
	return f.Estimated && f.Pool.Layer == record.CPUTensor && !p.StoragesListed
}

// Hold returns the way in which the memory is kept, or "" if the process was never searched.
func (f *Finding) Hold() record.Hold {
	if len(f.Holders) == 0 {
		return ""
	}
	return f.Holders[0].Kind
}

// HolderNamed reports whether a search has found who holds the memory.
func (f *Finding) HolderNamed() bool { return f.Hold() != "" && f.Hold() != record.ByUnknown }

// WantsHolder reports whether a search of the process's objects would add to the finding.
func (f *Finding) WantsHolder() bool {
	return f.Severity == Problem && (f.Kind == Leak || f.Kind == UnexplainedGrowth || f.Kind == WaitingForGC || f.Kind == HeldAcrossPhase) && !f.Blockless
}

// SortFindings puts the worst first: a failure, what explains it, the fastest growth, and then the largest.
func SortFindings(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int { return compareFindings(&a, &b) })
}

func compareFindings(a, b *Finding) int {
	return slices.Compare(b.weight(), a.weight())
}

// weight returns the figures by which findings are ranked, the most important first.
func (f *Finding) weight() []int64 {
	var problem, explains, release, need int64
	if f.Severity == Problem {
		problem = 1
	}
	if f.Kind == OutOfMemory {
		// One failure brings on others, so the earliest leads.
		return []int64{problem, 1, -f.Failure.UnixNano()}
	}
	if !f.Failure.IsZero() && f.Advice.Remedy != FixOthersFirst {
		explains = f.Bytes
	}
	if f.Release != nil {
		release, need = 1, f.Release.Together-f.Release.Limit
	}
	return []int64{problem, 0, explains, f.BytesPerStep, release, need, f.Bytes}
}

// PlaceOf is [record.Frame.Place] for a frame that may not exist, whose place is empty.
func PlaceOf(f record.Frame) string {
	if f.Function == nil {
		return ""
	}
	return f.Place()
}

// SamePlace reports whether two frames are the same line of code, or neither exists.
func SamePlace(a, b record.Frame) bool { return PlaceOf(a) == PlaceOf(b) }
