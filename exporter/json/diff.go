package json

import (
	"io"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

type diffDocument struct {
	Schema    int           `json:"schema"`
	Findings  []diffChange  `json:"findings"`
	PeakRises []peakRise    `json:"peak_rises"`
	Processes []comparison  `json:"processes"`
	OnlyA     []diffProcess `json:"only_in_a"`
	OnlyB     []diffProcess `json:"only_in_b"`
	Notes     []string      `json:"notes"`
}

// sides holds a thing as it is in each run, or null.
type sides[T any] struct {
	A *T `json:"a"`
	B *T `json:"b"`
}

type diffChange struct {
	Status   diff.Status       `json:"status"`
	Kind     diagnose.Kind     `json:"kind"`
	Severity diagnose.Severity `json:"severity"`
	Doubt    string            `json:"doubt"`
	sides[diffFinding]
}

type peakRise struct {
	diffPool
	PID int `json:"pid"`
	sides[int64]
}

type diffPool struct {
	Layer  record.Layer `json:"layer"`
	Device *int         `json:"device"`
}

type diffFinding struct {
	diffPool
	Severity     diagnose.Severity `json:"severity"`
	Phase        string            `json:"phase"`
	Site         frame             `json:"site"`
	Bytes        int64             `json:"bytes"`
	BytesPerStep int64             `json:"bytes_per_step"`
	Processes    []diffProcess     `json:"processes"`
}

type diffProcess struct {
	PID     int    `json:"pid"`
	Host    string `json:"host"`
	Name    string `json:"name"`
	Role    string `json:"role"`
	Rank    *int   `json:"rank"`
	Steps   int    `json:"steps"`
	Windows bool   `json:"time_windows"`
	Judged  bool   `json:"judged"`
}

type comparison struct {
	sides[diffProcess]
	Seconds sides[float64]     `json:"seconds_per_step"`
	Layers  []sides[diffLayer] `json:"layers"`
	Phases  []diffPhase        `json:"phases"`
	Lines   []sides[diffLine]  `json:"lines"`
}

type diffLayer struct {
	diffPool
	Live int64 `json:"live_bytes"`
	Peak int64 `json:"peak_bytes"`
}

type diffPhase struct {
	Name    string             `json:"name"`
	Seconds sides[float64]     `json:"seconds_per_step"`
	Layers  []sides[diffUsage] `json:"layers"`
}

type diffUsage struct {
	diffPool
	Peak     int64 `json:"peak_bytes"`
	Retained int64 `json:"retained_bytes_per_step"`
}

type diffLine struct {
	diffPool
	Phase    string `json:"phase"`
	Site     frame  `json:"site"`
	Retained int64  `json:"retained_bytes_per_step"`
}

// WriteDiff writes a comparison.
func WriteDiff(w io.Writer, d *diff.Diff) error {
	var matched []*diff.Comparison
	var onlyA, onlyB diff.Processes
	for _, g := range d.Groups {
		matched, onlyA, onlyB = append(matched, g.Matched...), append(onlyA, g.OnlyA...), append(onlyB, g.OnlyB...)
	}
	return encode(w, diffDocument{
		Schema: schema,
		Findings: each(d.Changes, func(c diff.Change) diffChange {
			return diffChange{c.Status, c.Any().Kind, c.Severity, prose.Doubt(c), bothSides(c.Pair, newDiffFinding)}
		}),
		PeakRises: each(d.PeakRises, func(r diff.PeakRise) peakRise {
			return peakRise{newDiffPool(r.Pool), r.Process.PID, sides[int64]{&r.A, &r.B}}
		}),
		Processes: each(matched, newComparison),
		OnlyA:     each(onlyA, newDiffProcess),
		OnlyB:     each(onlyB, newDiffProcess),
		Notes:     append([]string{}, prose.DiffNotes(d)...),
	})
}

func bothSides[In, Out any](pair diff.Pair[In], convert func(*In) Out) (s sides[Out]) {
	if pair.A != nil {
		s.A = new(convert(pair.A))
	}
	if pair.B != nil {
		s.B = new(convert(pair.B))
	}
	return s
}

func eachPair[In, Out any](pairs []diff.Pair[In], convert func(*In) Out) []sides[Out] {
	return each(pairs, func(pair diff.Pair[In]) sides[Out] { return bothSides(pair, convert) })
}

func newDiffPool(pool record.Pool) diffPool { return diffPool{pool.Layer, known(pool.Device)} }

func newDiffFinding(f *diff.Finding) diffFinding {
	return diffFinding{newDiffPool(f.Pool), f.Severity, f.Phase, newFrame(f.Site), f.Bytes, f.BytesPerStep, each(f.In, newDiffProcess)}
}

func newDiffProcess(p *diagnose.Process) diffProcess {
	return diffProcess{p.PID, p.Host, p.Name, p.Identity.Role, known(p.Rank), p.Timeline.Count, p.Timeline.NoLoop, p.Judged}
}

func newComparison(c *diff.Comparison) comparison {
	return comparison{
		sides:   bothSides(c.Pair, newDiffProcess),
		Seconds: bothSides(c.Step, (*time.Duration).Seconds),
		Layers:  eachPair(c.Layers, func(l *diagnose.Layer) diffLayer { return diffLayer{newDiffPool(l.Pool), l.Live, l.Peak} }),
		Phases: each(c.Phases, func(p diff.Phase) diffPhase {
			layers := eachPair(p.Usage, func(u *diff.Usage) diffUsage { return diffUsage{newDiffPool(u.Pool), u.Peak, u.Retained} })
			return diffPhase{p.Path, bothSides(p.Time, (*time.Duration).Seconds), layers}
		}),
		Lines: eachPair(c.Lines, func(l *diff.Line) diffLine {
			return diffLine{newDiffPool(l.Pool), l.Phase, newFrame(l.Site), l.Retained}
		}),
	}
}
