package otlp

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// The mark of a process ends at the first gap in what was delivered. Each
// stretch after a gap has a mark of its own, whose endpoint ends in afterGap and
// the stretch's start. No real endpoint has a fragment.
const (
	afterGap = "#from="
	// maxStretches bounds the marks of a process. What comes later is sent twice to fill the gaps.
	maxStretches = 64
)

// A stretch is a time whose steps have all been delivered or thinned out.
type stretch struct {
	from, through time.Time
}

func (s stretch) holds(step *phase.Step) bool {
	return step.Start.Before(s.through) && step.End.After(s.from)
}

// marks say what the back end has once it has a block.
func (b *block) marks(endpoint string) []record.Sent {
	marks := []record.Sent{{Endpoint: endpoint, Process: b.process.ID, Through: b.through, Findings: b.believed}}
	if s := b.stretch; !s.from.IsZero() && s.through.After(s.from) {
		endpoint += afterGap + strconv.FormatInt(s.from.UnixNano(), 10)
		marks = append(marks, record.Sent{Endpoint: endpoint, Process: b.process.ID, Through: s.through})
	}
	return marks
}

// resumeTracks returns tracks that carry on from the marks for an endpoint.
func resumeTracks(endpoint string, marks []record.Sent) map[record.ProcessID]*track {
	tracks := make(map[record.ProcessID]*track)
	for _, mark := range marks {
		to, from, isStretch := strings.Cut(mark.Endpoint, afterGap)
		if to != endpoint {
			continue
		}
		t := tracks[mark.Process]
		if t == nil {
			t = &track{resumed: true, believed: make(map[string]*verdict)}
			tracks[mark.Process] = t
		}
		if !isStretch {
			t.seen, t.complete = mark.Through, mark.Through
		} else if nanos, err := strconv.ParseInt(from, 10, 64); err == nil {
			t.delivered = append(t.delivered, stretch{time.Unix(0, nanos), mark.Through})
		}
		for _, key := range mark.Findings {
			t.believed[key] = &verdict{key: key}
		}
	}
	return tracks
}

func (t *track) wasDelivered(step *phase.Step) bool {
	return slices.ContainsFunc(t.delivered, func(s stretch) bool { return s.holds(step) })
}
