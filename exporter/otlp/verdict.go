package otlp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A verdict is a finding as spans show it. One that is known only from an
// earlier export has nothing but its key.
type verdict struct {
	key        string
	confidence diagnose.Confidence
	phase      string
	// It is shown on the steps from firstStep on, or only on that if once is set.
	firstStep int
	once      bool
	// held is set once the holder is known.
	held bool
	// grows is set for a problem of growth.
	grows bool
	// status describes the error, and is empty if the finding is none.
	status     string
	attributes []attribute.KeyValue
}

func newVerdict(f *diagnose.Finding, p *diagnose.Process) *verdict {
	v := &verdict{key: f.Key(), confidence: f.Confidence, phase: f.Phase, firstStep: f.FirstStep, held: f.HolderNamed()}
	v.once = !f.Grows() && f.Release == nil || f.Severity == diagnose.Note
	v.grows = f.Grows() && f.Severity == diagnose.Problem
	v.attributes = []attribute.KeyValue{
		text("memphase.finding.kind", string(f.Kind)),
		text("memphase.finding.severity", string(f.Severity)),
		text("memphase.finding.confidence", string(f.Confidence)),
		text("memphase.finding.layer", string(f.Pool.Layer)),
		text("memphase.finding.phase", f.Phase),
		attribute.Int64("memphase.finding.bytes", f.Bytes),
		attribute.Int64("memphase.finding.bytes_per_step", f.BytesPerStep),
		text("memphase.finding.evidence", prose.Evidence(f, p)),
		text("memphase.finding.advice", prose.Advice(f)),
	}
	if f.Holders != nil {
		v.attributes = append(v.attributes, text("memphase.finding.holder", prose.HeldBy(f, p)))
	}
	if f.Period > 0 {
		v.attributes = append(v.attributes, attribute.Int("memphase.finding.period_steps", f.Period))
	}
	if f.Forecast != nil {
		v.attributes = append(v.attributes, attribute.Float64("memphase.finding.steps_left", f.Forecast.Steps), attribute.Float64("memphase.finding.seconds_left", f.Forecast.Seconds))
	}
	if f.Postmortem != nil {
		v.attributes = append(v.attributes, attribute.String("memphase.finding.postmortem", postmortem(f.Postmortem)))
	}
	if f.Pool.Device != record.NoDevice {
		v.attributes = append(v.attributes, attribute.Int("memphase.finding.device", f.Pool.Device))
	}
	if f.Site.Function != nil {
		v.attributes = append(v.attributes,
			text(semconv.CodeFilePathKey, cmp.Or(f.Site.Function.File, f.Site.Function.Module)),
			semconv.CodeLineNumber(f.Site.Line),
			text(semconv.CodeFunctionNameKey, f.Site.Function.Name))
	}
	if f.Native.Function != nil {
		v.attributes = append(v.attributes, text("memphase.finding.native_site", place(f.Native)))
	}
	if f.Caller.Function != nil {
		v.attributes = append(v.attributes, text("memphase.finding.caller", place(f.Caller)))
	}
	if f.Stack != nil && len(f.Stack.Frames) > 0 {
		v.attributes = append(v.attributes, semconv.CodeStacktrace(stacktrace(f)))
	}

	if f.Severity == diagnose.Problem {
		if v.status = fmt.Sprintf("%s: %d bytes of %s", f.Kind, cmp.Or(f.BytesPerStep, f.Bytes), f.Pool.Layer); f.Grows() {
			v.status += " a step"
		}
		if f.Site.Function != nil {
			v.status += " at " + place(f.Site)
		}
		v.status = clean(v.status)
	}
	return v
}

// Revises reports whether the confidence or the severity has changed, or the holder has been found.
func (v *verdict) Revises(before *verdict) bool {
	// A mark does not say how confident an earlier export was.
	if before.confidence == "" {
		return false
	}
	return before.confidence != v.confidence || !before.held && v.held || (before.status == "") != (v.status == "")
}

// Lasts is false, for spans withdraw notes too.
func (*verdict) Lasts() bool { return false }

// shownIn reports whether the spans of a step carry the verdict.
func (v *verdict) shownIn(step int) bool {
	return step == v.firstStep || step > v.firstStep && !v.once
}

// postmortem lists the largest parts of a post-mortem, a line each.
func postmortem(m *diagnose.Postmortem) string {
	const most = 16
	var lines []string
	for _, k := range m.Held[:min(len(m.Held), most)] {
		line := fmt.Sprintf("%d bytes: %s %s %s", k.Bytes, k.User.Label(), k.Layer, k.Phase)
		if k.Site.Function != nil {
			line += " " + place(k.Site)
		}
		lines = append(lines, clean(strings.TrimSpace(line)))
	}
	return fitLines(lines, func(int) int { return 0 }, "row")
}

func place(f record.Frame) string {
	return f.Place() + " in " + f.Function.Name
}

// stacktrace lists the frames of a finding, innermost first. If not all fit, it keeps
// those that the finding names, then the innermost, then the user's own.
func stacktrace(f *diagnose.Finding) string {
	// innermost is enough frames to show which operation allocated.
	const innermost = 3
	frames := f.Stack.Calls()
	lines := make([]string, len(frames))
	for i, frame := range frames {
		lines[i] = clean(place(frame))
	}
	named := []int{slices.Index(frames, f.Site), slices.Index(frames, f.Caller)}
	return fitLines(lines, func(i int) int {
		switch function := frames[i].Function; {
		case slices.Contains(named, i):
			return 0
		case i < innermost:
			return 1
		case phase.IsOwn(function):
			return 2
		case !phase.IsLibrary(function):
			return 3
		}
		return 4
	}, "frame")
}
