package otlp

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/diagnose/series"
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

func (s stretch) holds(step *series.Step) bool {
	return step.Start.Before(s.through) && step.End.After(s.from)
}

// A delivery is what the back end has of one process. Once a block of the process
// is queued, it belongs to the sender.
type delivery struct {
	// complete is the end of the steps before the first gap.
	complete time.Time
	// latest is the stretch after the last gap, and stretches counts all there have been.
	latest    stretch
	stretches int
	// findings holds the keys of those that stand.
	findings map[string]bool
}

func newDelivery() *delivery { return &delivery{findings: make(map[string]bool)} }

// add takes the parts that were delivered, in order. One that is missing leaves a gap.
func (d *delivery) add(p part) {
	switch {
	case p.change != nil && p.change.what == changes.Withdrawn:
		delete(d.findings, p.change.key)
	case p.change != nil:
		d.findings[p.change.key] = true
	case !p.covers.from.After(d.complete):
		d.complete = p.covers.through
	case p.covers.from.Equal(d.latest.through):
		d.latest.through = p.covers.through
	case d.stretches < maxStretches:
		d.latest = p.covers
		d.stretches++
	}
}

// marks returns the mark of the process, and the mark of its latest stretch.
func (d *delivery) marks(endpoint string, process record.ProcessID) []record.Sent {
	marks := []record.Sent{{Endpoint: endpoint, Process: process, Through: d.complete, Findings: slices.Sorted(maps.Keys(d.findings))}}
	if d.stretches > 0 {
		endpoint += afterGap + strconv.FormatInt(d.latest.from.UnixNano(), 10)
		marks = append(marks, record.Sent{Endpoint: endpoint, Process: process, Through: d.latest.through})
	}
	return marks
}

// resumeCursors returns cursors that carry on from the marks for an endpoint.
func resumeCursors(endpoint string, marks []record.Sent) map[record.ProcessID]*cursor {
	cursors := make(map[record.ProcessID]*cursor)
	for _, mark := range marks {
		to, from, isStretch := strings.Cut(mark.Endpoint, afterGap)
		if to != endpoint {
			continue
		}
		c := cursors[mark.Process]
		if c == nil {
			c = &cursor{resumed: true, delivery: newDelivery()}
			cursors[mark.Process] = c
		}
		if !isStretch {
			c.seen, c.covered, c.delivery.complete = mark.Through, mark.Through, mark.Through
		} else if nanos, err := strconv.ParseInt(from, 10, 64); err == nil {
			c.delivered = append(c.delivered, stretch{time.Unix(0, nanos), mark.Through})
		}
		for _, key := range mark.Findings {
			c.believed.Restore(&verdict{key: key}, key)
			c.delivery.findings[key] = true
		}
	}
	return cursors
}

func (c *cursor) wasDelivered(step *series.Step) bool {
	return slices.ContainsFunc(c.delivered, func(s stretch) bool { return s.holds(step) })
}
