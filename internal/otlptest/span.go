package otlptest

import (
	"encoding/hex"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// Attributes hold strings, int64s, float64s and bools.
type Attributes map[string]any

// A Span is one that a back end received. IDs are in hex.
type Span struct {
	Name        string
	TraceID, ID string
	// Parent is the ID of the parent, or empty for a root.
	Parent     string
	Start, End time.Time
	Attributes Attributes
	// Error is set if the status is an error, which Status then describes.
	Error  bool
	Status string
	Events []Event
	// Links holds the IDs of the traces that the span links to.
	Links    []string
	Resource Attributes
	// Warnings are what Jaeger finds wrong with the span.
	Warnings []string
}

// An Event belongs to a span.
type Event struct {
	Name       string
	Attributes Attributes
}

// Spans are in order of arrival.
type Spans []Span

// Where returns the spans that match.
func (spans Spans) Where(match func(Span) bool) Spans {
	var found Spans
	for _, s := range spans {
		if match(s) {
			found = append(found, s)
		}
	}
	return found
}

// Named returns the spans with a name.
func (spans Spans) Named(name string) Spans {
	return spans.Where(func(s Span) bool { return s.Name == name })
}

// Errors returns the spans with error status.
func (spans Spans) Errors() Spans {
	return spans.Where(func(s Span) bool { return s.Error })
}

func flatten(resources []*tracepb.ResourceSpans) (spans Spans) {
	for _, r := range resources {
		resource := attributes(r.GetResource().GetAttributes())
		for _, scope := range r.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				spans = append(spans, convert(s, resource))
			}
		}
	}
	return spans
}

func convert(s *tracepb.Span, resource Attributes) Span {
	span := Span{
		Name:       s.GetName(),
		TraceID:    hex.EncodeToString(s.GetTraceId()),
		ID:         hex.EncodeToString(s.GetSpanId()),
		Parent:     hex.EncodeToString(s.GetParentSpanId()),
		Start:      time.Unix(0, int64(s.GetStartTimeUnixNano())),
		End:        time.Unix(0, int64(s.GetEndTimeUnixNano())),
		Attributes: attributes(s.GetAttributes()),
		Error:      s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR,
		Status:     s.GetStatus().GetMessage(),
		Resource:   resource,
	}
	for _, e := range s.GetEvents() {
		span.Events = append(span.Events, Event{e.GetName(), attributes(e.GetAttributes())})
	}
	for _, l := range s.GetLinks() {
		span.Links = append(span.Links, hex.EncodeToString(l.GetTraceId()))
	}
	return span
}

func attributes(pairs []*commonpb.KeyValue) Attributes {
	attrs := make(Attributes)
	for _, pair := range pairs {
		switch v := pair.GetValue().GetValue().(type) {
		case *commonpb.AnyValue_StringValue:
			attrs[pair.GetKey()] = v.StringValue
		case *commonpb.AnyValue_IntValue:
			attrs[pair.GetKey()] = v.IntValue
		case *commonpb.AnyValue_DoubleValue:
			attrs[pair.GetKey()] = v.DoubleValue
		case *commonpb.AnyValue_BoolValue:
			attrs[pair.GetKey()] = v.BoolValue
		}
	}
	return attrs
}
