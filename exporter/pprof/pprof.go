// Package pprof writes a report as a heap profile, for go tool pprof and the viewers that read its format.
package pprof

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Size bounds the chart data that a profile is made from.
var Size = chart.Size{Columns: 2}

// The indexes of a sample's values.
const (
	allocObjects = iota
	allocSpace
	inuseObjects
	inuseSpace
	leakedSpace
	peakSpace
	blamedSpace
	types
)

type values [types]int64

// Write writes one profile of all the processes that have chart data.
func Write(w io.Writer, report *diagnose.Report, charts map[record.ProcessID]*chart.Data) error {
	b := &builder{functions: make(map[[2]string]*profile.Function), locations: make(map[profile.Line]*profile.Location)}
	b.SampleType = []*profile.ValueType{
		allocObjects: {Type: "alloc_objects", Unit: "count"},
		allocSpace:   {Type: "alloc_space", Unit: "bytes"},
		inuseObjects: {Type: "inuse_objects", Unit: "count"},
		inuseSpace:   {Type: "inuse_space", Unit: "bytes"},
		leakedSpace:  {Type: "leaked_space", Unit: "bytes"},
		peakSpace:    {Type: "peak_space", Unit: "bytes"},
		blamedSpace:  {Type: "blamed_space", Unit: "bytes"},
	}
	b.DefaultSampleType, b.PeriodType, b.Period = "inuse_space", &profile.ValueType{Type: "space", Unit: "bytes"}, 1
	// A mapping that claims to be complete keeps pprof from looking for a binary.
	b.Mapping = []*profile.Mapping{{ID: 1, File: printable.String(report.Job.Name), HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true}}
	if start := report.Job.Start; !start.IsZero() {
		b.TimeNanos = start.UnixNano()
	}
	for i := range report.Processes {
		if p := &report.Processes[i]; charts[p.ID] != nil {
			b.process(p, charts[p.ID])
			b.peaks(p, charts[p.ID])
			b.blames(p, charts[p.ID], report.Findings)
		}
	}
	const headlines = 8
	for _, f := range report.Findings[:min(len(report.Findings), headlines)] {
		headline := prose.Headline(&f, report.Process(&f))
		if f.Estimated {
			headline += "; its total is an estimate"
		}
		b.Comments = append(b.Comments, headline)
	}
	for _, note := range report.Notes {
		b.Comments = append(b.Comments, printable.String(note))
	}
	return b.Write(w)
}

type builder struct {
	profile.Profile
	functions map[[2]string]*profile.Function
	locations map[profile.Line]*profile.Location
}

func (b *builder) process(p *diagnose.Process, c *chart.Data) {
	brief := maps.Clone(c.Allocated)
	for _, l := range c.Stacks {
		v := values{allocObjects: l.MadeBlocks, allocSpace: l.MadeBytes, inuseObjects: max(0, l.Blocks), inuseSpace: max(0, l.Live())}
		b.sample(p, l, "[no stack]", v)
		if !l.Estimated {
			takeFrom(brief, l.Birth, l.MadeBytes)
		}
	}
	for _, birth := range sorted(brief) {
		b.sample(p, &chart.StackUsage{Birth: birth}, "[short-lived]", values{allocSpace: brief[birth]})
	}
}

// peaks has each pool that has a snapshot, at its highest. What the snapshot lacks goes under the phase of the peak.
func (b *builder) peaks(p *diagnose.Process, c *chart.Data) {
	for i, pool := range c.Pools {
		var stacks []*chart.StackUsage
		for _, peak := range c.Peaks {
			if peak.Pool == pool && chart.Sum(peak.Stacks) >= chart.Sum(stacks) {
				stacks = peak.Stacks
			}
		}
		if len(stacks) == 0 {
			continue
		}
		if top := c.Highest[i]; !c.SomePhases {
			// A snapshot that is further below is of another moment, such as a failure.
			if 100*chart.Sum(stacks) < 98*top.Bytes {
				stacks = nil
			}
			b.sample(p, &chart.StackUsage{Birth: chart.Birth{Pool: pool, Phase: top.Phase}}, "[no stack]", values{peakSpace: max(0, top.Bytes-chart.Sum(stacks))})
		}
		for _, l := range stacks {
			b.sample(p, l, "[no stack]", values{peakSpace: l.Before})
		}
	}
}

// blames labels the bytes of each finding with its place in the report, from 1.
func (b *builder) blames(p *diagnose.Process, c *chart.Data, findings []diagnose.Finding) {
	for _, blame := range c.Blames {
		number := 1 + slices.IndexFunc(findings, func(f diagnose.Finding) bool { return f.Process == p.ID && f.Key() == blame.Key })
		for i, l := range slices.Concat(blame.Stacks, blame.Beside) {
			var v values
			if i < len(blame.Stacks) {
				v[blamedSpace] = l.Live()
			}
			if blame.Leaks {
				v[leakedSpace], b.DefaultSampleType = l.Live(), "leaked_space"
			}
			if s := b.sample(p, l, "[no stack]", v); s != nil {
				s.Label["finding"] = []string{strconv.Itoa(number)}
			}
		}
	}
}

// takeFrom subtracts what has a stack from the sums by phase. Those go by the loop's
// thread, so what another thread has made is in the sums of other phases.
func takeFrom(sums map[chart.Birth]int64, birth chart.Birth, bytes int64) {
	take := func(from chart.Birth) {
		taken := min(bytes, sums[from])
		sums[from], bytes = sums[from]-taken, bytes-taken
	}
	if take(birth); bytes == 0 {
		return
	}
	for _, other := range sorted(sums) {
		if other.Pool == birth.Pool {
			take(other)
		}
	}
}

func sorted(sums map[chart.Birth]int64) []chart.Birth {
	return slices.SortedFunc(maps.Keys(sums), func(a, b chart.Birth) int { return cmp.Or(a.Pool.Compare(b.Pool), cmp.Compare(a.Phase, b.Phase)) })
}

// sample gives memory with no stack a frame of some name. It returns nil if there is nothing to add.
func (b *builder) sample(p *diagnose.Process, l *chart.StackUsage, name string, v values) *profile.Sample {
	if v == (values{}) {
		return nil
	}
	s := &profile.Sample{Value: v[:], Label: make(map[string][]string)}
	label := func(key string, value any, known bool) {
		if known {
			s.Label[key] = []string{printable.String(fmt.Sprint(value))}
		}
	}
	label("phase", l.Phase, l.Phase != "")
	label("layer", l.Pool.Layer, true)
	label("device", l.Pool.Device, l.Pool.Device != record.NoDevice)
	label("rank", p.Rank, p.Rank != record.NoRank)
	label("pid", p.PID, true)
	label("host", p.Host, p.Host != "")

	if l.Stack != nil {
		calls := l.Stack.Calls()
		// The runtime's own way to the kernel would be the top of every list.
		for len(calls) > 1 && calls[0].Function.Kind == record.NativeCode && phase.IsLibrary(calls[0].Function) {
			calls = calls[1:]
		}
		for _, f := range calls {
			s.Location = append(s.Location, b.location(f.Function.Name, cmp.Or(f.Function.File, f.Function.Module), f.Line))
		}
	}
	if s.Location == nil {
		s.Location = append(s.Location, b.location(strings.TrimSpace(name+" "+l.Phase), "", 0))
	}
	b.Sample = append(b.Sample, s)
	return s
}

func (b *builder) location(name, file string, number int) *profile.Location {
	f := b.functions[[2]string{name, file}]
	if f == nil {
		// With a system name that is the same, pprof would take "<module>" for a template's arguments.
		f = &profile.Function{ID: uint64(len(b.Function) + 1), Name: printable.String(name), Filename: printable.String(file)}
		b.functions[[2]string{name, file}], b.Function = f, append(b.Function, f)
	}
	line := profile.Line{Function: f, Line: int64(number)}
	l := b.locations[line]
	if l == nil {
		l = &profile.Location{ID: uint64(len(b.Location) + 1), Mapping: b.Mapping[0], Line: []profile.Line{line}}
		b.locations[line], b.Location = l, append(b.Location, l)
	}
	return l
}
