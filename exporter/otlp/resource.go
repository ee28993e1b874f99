package otlp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/memphase/memphase/record"
)

// identity joins the spans of a job's ranks and nodes.
func (s *subject) identity() []attribute.KeyValue {
	id := &s.process.Identity
	attrs := known(text("memphase.job", cmp.Or(id.Job, s.job.Name)), text("memphase.job.id", s.job.ID), text("memphase.role", id.Role))
	if s.process.Rank != record.NoRank {
		attrs = append(attrs, attribute.Int("memphase.rank", s.process.Rank))
	}
	if id.Worker {
		attrs = append(attrs, attribute.Bool("memphase.worker", true))
	}
	return attrs
}

// resource describes the traced process. The SDK's detectors would describe memphase.
func (s *subject) resource() *resource.Resource {
	p, id := &s.process, &s.process.Identity
	attrs := append(s.identity(), known(
		// The recording's name comes late, as it may differ from node to node.
		text(semconv.ServiceNameKey, cmp.Or(id.JobName, id.Launcher, s.job.Name, p.Name, "unknown_service")),
		text(semconv.ServiceInstanceIDKey, fmt.Sprintf("%s-%d", s.job.ID, p.ID)),
		text(semconv.HostNameKey, s.job.Host),
		semconv.ProcessPID(p.PID),
		semconv.ProcessVpid(cmp.Or(id.InnerPID, p.PID)),
		semconv.ProcessRealUserID(id.UID),
		text(semconv.ProcessTitleKey, p.Name),
		text(semconv.ContainerIDKey, id.ContainerID),
		text(semconv.K8SPodUIDKey, id.PodUID),
		text(semconv.K8SPodNameKey, id.PodName),
		text(semconv.K8SNamespaceNameKey, id.PodNamespace),
		text("memphase.launcher", id.Launcher),
		text("memphase.allocation", id.Allocation),
		text("memphase.rank.source", id.RankFrom),
		text("memphase.gpu.uuid", strings.Join(s.gpus, ",")),
		semconv.TelemetrySDKName("opentelemetry"),
		semconv.TelemetrySDKLanguageGo,
		semconv.TelemetrySDKVersion(sdk.Version()))...)
	if id.WorldSize > 0 {
		attrs = append(attrs, attribute.Int("memphase.world_size", id.WorldSize))
	}
	if p.Python != "" {
		attrs = append(attrs, semconv.ProcessRuntimeName("cpython"), text(semconv.ProcessRuntimeVersionKey, p.Python))
	}
	// The last value of a key wins.
	return resource.NewWithAttributes(semconv.SchemaURL, append(attrs, resource.Environment().Attributes()...)...)
}

// known drops the empty strings.
func known(attrs ...attribute.KeyValue) []attribute.KeyValue {
	return slices.DeleteFunc(attrs, func(a attribute.KeyValue) bool {
		return a.Value.Type() == attribute.STRING && a.Value.AsString() == ""
	})
}

// origin returns the span that started the job, which is not valid if there was none.
func (s *subject) origin() trace.SpanContext {
	header := propagation.MapCarrier{"traceparent": s.process.Identity.TraceParent}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), header))
}
