package detect

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

const (
	// fragmentedPart divides a GPU's size, to give the least free cache that explains the process's own failure.
	// With less, the job is simply too large: it would fail a little later.
	fragmentedPart = 5
	// undecidedPart divides the cache, to give how much of it can be of unknown state without a mention.
	undecidedPart = 20
)

// idleCache proposes PyTorch's free cache where it was in the way.
func idleCache(in *Input) []candidate {
	p := in.Process
	var findings []diagnose.Finding
	for _, x := range in.pressures {
		if f, ok := unusableCache(p, &x); ok {
			findings = append(findings, x.blame(f))
			continue
		}
		f, ok := cacheInTheWay(p, &x)
		if !ok {
			continue
		}
		// Any cache has some slack. Unless someone went short, what every step uses is no waste.
		spare := f.Bytes
		if !x.failed() {
			spare = min(spare, p.SpareCache(record.Pool{Layer: record.CUDATensor, Device: x.Pool.Device}))
		}
		if x.matters(spare) && f.Bytes >= x.limit()/significantPart {
			findings = append(findings, x.blame(f))
		}
	}
	return propose(idleCachePriority, findings...)
}

// A cacheObstacle keeps PyTorch from using free memory, however large its pieces are.
type cacheObstacle struct {
	view   record.View
	reason diagnose.CacheObstacle
	remedy diagnose.Remedy
}

var cacheObstacles = []cacheObstacle{
	{record.CacheFitting, diagnose.OnOtherStream, diagnose.ShareStream},
	{record.CachePrivate, diagnose.InPrivatePool, diagnose.SharePool},
	{record.CacheWaiting, diagnose.AwaitingStream, diagnose.AvoidRecordStream},
}

// unusableCache explains a failure by the largest part of the cache that the request could not have, if that would have made room.
func unusableCache(p *observed.Process, x *pressure) (diagnose.Finding, bool) {
	device := x.Pool.Device
	bytesOf := func(o cacheObstacle) int64 { return x.Level(o.view.On(device)) }
	worst := slices.MaxFunc(cacheObstacles, func(a, b cacheObstacle) int { return cmp.Compare(bytesOf(a), bytesOf(b)) })
	bytes := bytesOf(worst)
	if !x.failed() || !x.own || bytes == 0 || bytes < cmp.Or(missing(x.Pressure), x.Pressure.Wanted) || bytes < x.limit()/largePart {
		return diagnose.Finding{}, false
	}
	f := newNote(p, diagnose.CachedNotReturned, record.CUDACache.On(device), nil)
	f.Bytes, f.FirstStep, f.Advice.Remedy = bytes, p.Timeline.StepAt(x.Time), worst.remedy
	f.AddEvidence(diagnose.CacheUnusable{Step: p.StepNumberAt(x.Time), Bytes: bytes, Obstacle: worst.reason})
	blameSegments(p, x, &f)
	if worst.reason != diagnose.OnOtherStream {
		return f, true
	}
	// PyTorch has given back every segment that is wholly free, so another stream's are kept by the blocks in them.
	if pins := pinsAt(p, x); len(pins) > 0 && pins[0].Stack.Frames == nil {
		segments := min(pins[0].blocks, bytes/max(x.Pressure.Wanted, 1))
		if gain, ok := unseenPins(p, x, segments); ok {
			gain.Apply(&f)
			f.AddEvidence(diagnose.PinnedByUnseen{Segments: min(segments, gain.Blocks), Blocks: gain.Blocks, Bytes: gain.Bytes})
		}
	}
	return f, true
}

func cacheInTheWay(p *observed.Process, x *pressure) (diagnose.Finding, bool) {
	if x.Pressure.Scope != record.DeviceScope || lacksCache(x.Snapshot) {
		return diagnose.Finding{}, false
	}
	device, firstGap := x.Pool.Device, p.Timeline.Gaps.First
	cache, idle, pinned := x.Level(record.CUDACache.On(device)), x.Level(record.CacheIdle.On(device)), x.Level(record.CacheFragments.On(device))
	switch {
	// Before PyTorch gives up, it returns all the cache that it can.
	case x.own && x.Pool.Layer == record.CUDATensor:
		cache -= x.Level(record.CachePrivate.On(device)) + x.Level(record.CacheWaiting.On(device)) + x.Level(record.CacheFitting.On(device))
		enough := cache >= cmp.Or(missing(x.Pressure), x.Pressure.Wanted) && cache >= x.limit()/fragmentedPart
		return fragmented(p, x, cache), enough
	case !x.shared && !x.failed():
		return diagnose.Finding{}, false
	// A pause leaves unknown which blocks lie in which segments.
	case firstGap > 0 && p.Timeline.StepAt(x.Time) >= firstGap && 2*(idle+pinned) < cache:
		return diagnose.Finding{}, false
	case pinned > cache-pinned:
		return fragmented(p, x, pinned), true
	}
	return notReturned(p, x, cache, idle, pinned), true
}

func notReturned(p *observed.Process, x *pressure, cache, idle, pinned int64) diagnose.Finding {
	device := x.Pool.Device
	f := newNote(p, diagnose.CachedNotReturned, record.Pool{Layer: record.CUDACache, Device: device}, nil)
	f.Bytes, f.FirstStep, f.Advice.Remedy = cache-pinned, p.Timeline.StepAt(x.Time), diagnose.EmptyCache
	f.AddEvidence(diagnose.IdleCache{Step: p.StepNumberAt(x.Time), Live: x.Level(record.CUDATensor.On(device)), Cache: cache, Returnable: idle, Pinned: pinned})
	if undecided := cache - idle - pinned; undecided > cache/undecidedPart {
		f.Confidence = confidence(p, undecided > idle)
		f.AddEvidence(diagnose.CacheUndecided{Bytes: undecided})
	}
	if blameSegments(p, x, &f) {
		f.Advice.Subject = f.Phase
	}
	return f
}

// blameSegments gives a finding the line that has the most unused memory in its segments, and reports whether there is any.
func blameSegments(p *observed.Process, x *pressure, f *diagnose.Finding) bool {
	device := x.Pool.Device
	// A line's segments are idle as far as its tensors do not fill them.
	segments := sitesIn(p, x.Snapshot, inPool(record.Pool{View: record.Segments, Device: device}))
	for _, tensors := range sitesIn(p, x.Snapshot, inPool(record.Pool{Layer: record.CUDATensor, Device: device})) {
		for _, u := range segments {
			if u.Phase == tensors.Phase && diagnose.SamePlace(u.Site, tensors.Site) {
				u.Bytes -= tensors.Bytes
			}
		}
	}
	if len(segments) > 0 {
		top := slices.MinFunc(segments, largestFirst)
		f.Phase, f.Site, f.Caller, f.Stack = top.Phase, top.Site, top.Caller, top.Stack
		f.AddEvidence(diagnose.GrewCache{Bytes: top.Bytes, Segments: top.blocks})
	}
	return len(segments) > 0
}

func fragmented(p *observed.Process, x *pressure, bytes int64) diagnose.Finding {
	device := x.Pool.Device
	facts := []diagnose.Fact{diagnose.PinnedCache{Step: p.StepNumberAt(x.Time), Bytes: bytes}}
	if x.own {
		facts = append(facts, diagnose.NoPieceFits{Wanted: x.Pressure.Wanted})
	}
	f := newNote(p, diagnose.Fragmented, record.Pool{}, nil)
	f.Confidence = diagnose.Medium
	switch pins := pinsAt(p, x); {
	case len(pins) == 0:
	case pins[0].Stack.Frames == nil:
		if gain, ok := unseenPins(p, x, pins[0].blocks); ok {
			f = newNote(p, diagnose.Fragmented, record.Pool{}, gain.Stack)
			f.Confidence = diagnose.Medium
			gain.Apply(&f)
			facts = append(facts, diagnose.PinnedByUnseen{Segments: pins[0].blocks, Blocks: gain.Blocks, Bytes: gain.Bytes})
		}
	default:
		top := pins[0]
		f = top.Finding
		f.Kind, f.Confidence = diagnose.Fragmented, confidence(p, 2*top.Bytes < bytes, top.Stack.Inferred())
		facts = append(facts, diagnose.PinsSegments{Segments: top.blocks, Bytes: top.Bytes, Since: p.StepNumberAt(top.since)})
	}
	f.Pool, f.Bytes, f.FirstStep, f.Evidence = record.Pool{Layer: record.CUDACache, Device: device}, bytes, p.Timeline.StepAt(x.Time), facts
	f.Advice.Remedy = diagnose.ExpandOrAllocateEarly
	// A job that maps its GPU's memory has expandable segments already.
	if slices.ContainsFunc(p.Timeline.Totals.Calls(), func(c record.Call) bool { return c.Function == "cuMemMap" }) {
		f.Advice.Remedy = diagnose.AllocateEarly
	}
	return f
}

// pinsAt returns the sites of the oldest blocks in partly free segments, with the free bytes of those segments.
func pinsAt(p *observed.Process, x *pressure) []*siteUsage {
	return sitesIn(p, x.Snapshot, inPool(record.Pool{View: record.CacheFragments, Device: x.Pool.Device}))
}

// unseenPins returns the holder whose new blocks are likely to pin so many segments, if there is one.
func unseenPins(p *observed.Process, x *pressure, segments int64) (gain holder.Gain, ok bool) {
	pool := record.CUDATensor.On(x.Pool.Device)
	if gain = holder.OfUnseen(p, pool, x.Time); gain.Holders == nil {
		// Blocks that are replaced every few steps outlast no search but the one at the failure.
		gain = holder.OfNewHolder(p, x.Snapshot, pool)
	}
	// With fewer blocks, the new ones cannot be in most of those segments.
	return gain, 2*gain.Blocks > segments
}
