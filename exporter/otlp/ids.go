package otlp

import (
	"context"
	"crypto/sha256"
	"fmt"

	"go.opentelemetry.io/otel/trace"
)

// derive returns IDs that depend only on the process and on parts, so that the
// same recording always gives the same spans.
func (s *subject) derive(parts ...any) (trace.TraceID, trace.SpanID) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %#v", s.job.ID, s.process.ID, parts))
	return trace.TraceID(sum[:16]), trace.SpanID(sum[16:24])
}

func (s *subject) spanID(parts ...any) trace.SpanID {
	_, id := s.derive(parts...)
	return id
}

func rootID(b *block) trace.SpanContext {
	var parts []any
	if len(b.steps) > 0 {
		parts = []any{"steps", b.steps[0].Start.UnixNano()}
	} else {
		// Findings can come and go with no step between.
		parts = []any{"findings", b.at.UnixNano(), b.previous.TraceID(), b.believed}
	}
	traceID, spanID := b.derive(parts...)
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, TraceFlags: trace.FlagsSampled})
}

// fixedIDs is an ID generator that returns what it was told to.
type fixedIDs struct {
	trace trace.TraceID
	span  trace.SpanID
}

func (g *fixedIDs) NewIDs(context.Context) (trace.TraceID, trace.SpanID) { return g.trace, g.span }

func (g *fixedIDs) NewSpanID(context.Context, trace.TraceID) trace.SpanID { return g.span }
