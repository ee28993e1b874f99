package otlp

import (
	"cmp"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// maxStack bounds the text of a stack, which every step of a leak repeats.
const maxStack = 16 << 10

// A verdict is a finding as spans show it. One that is known only from an
// earlier export has nothing but its key.
type verdict struct {
	key        string
	confidence diagnose.Confidence
	phase      string
	firstStep  int
	// held is set once the holder is known.
	held bool
	// status describes the error, and is empty if the finding is none.
	status     string
	attributes []attribute.KeyValue
}

func newVerdict(f *diagnose.Finding) *verdict {
	v := &verdict{key: f.Key(), confidence: f.Confidence, phase: f.Phase, firstStep: f.FirstStep, held: f.HolderNamed()}
	v.attributes = []attribute.KeyValue{
		text("memphase.finding.kind", string(f.Kind)),
		text("memphase.finding.severity", string(f.Severity)),
		text("memphase.finding.confidence", string(f.Confidence)),
		text("memphase.finding.layer", string(f.Pool.Layer)),
		text("memphase.finding.phase", f.Phase),
		attribute.Int64("memphase.finding.bytes", f.Bytes),
		attribute.Int64("memphase.finding.bytes_per_step", f.BytesPerStep),
		text("memphase.finding.evidence", f.Evidence),
		text("memphase.finding.advice", f.Advice),
	}
	if f.Holder != "" {
		v.attributes = append(v.attributes, text("memphase.finding.holder", f.Holder))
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
		v.attributes = append(v.attributes, semconv.CodeStacktrace(stacktrace(f.Stack)))
	}

	if f.Kind == diagnose.Leak || f.Severity == diagnose.Problem {
		v.status = fmt.Sprintf("%s: %d bytes of %s a step", f.Kind, f.BytesPerStep, f.Pool.Layer)
		if f.Site.Function != nil {
			v.status += " at " + place(f.Site)
		}
		v.status = clean(v.status)
	}
	return v
}

func place(f record.Frame) string {
	return f.Place() + " in " + f.Function.Name
}

// stacktrace lists frames innermost first, so that a back end that cuts long
// values keeps the site.
func stacktrace(s *record.Stack) string {
	var lines []string
	size := 0
	frames := s.Calls()
	for i, f := range frames {
		line := clean(place(f))
		if size += len(line) + 1; size > maxStack {
			lines = append(lines, fmt.Sprintf("... %d more frames", len(frames)-i))
			break
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
