package otlp

import (
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// checkLayout checks the spans of five steps that leak from the third on.
func checkLayout(t *testing.T, spans otlptest.Spans, stats Stats) {
	t.Helper()
	equal(t, "spans", []int{len(spans), stats.Spans}, []int{2 + 5*spansPerStep, 2 + 5*spansPerStep})
	byID := make(map[string]otlptest.Span)
	for _, s := range spans {
		byID[s.ID] = s
	}
	equal(t, "distinct IDs", len(byID), len(spans))

	parents := map[string]string{"step": "steps", "finding": "steps", "train": "step", "eval": "step", "train/backward": "train"}
	for _, s := range spans {
		parent := byID[s.Parent]
		equal(t, "parent of "+s.Name, parent.Name, parents[s.Name])
		if s.Parent != "" && (s.Start.Before(parent.Start) || s.End.After(parent.End)) {
			t.Errorf("%s lies outside its parent", s.Name)
		}
		equal(t, "trace", s.TraceID, stats.TraceID)
		equal(t, "warnings", s.Warnings, nil)
		includes(t, s.Attributes, otlptest.Attributes{"memphase.job": "train.py", "memphase.job.id": "f00d", "memphase.rank": int64(2)})
		includes(t, s.Resource, otlptest.Attributes{
			"service.name": "train.py", "host.name": "n17", "process.pid": int64(4007), "process.runtime.version": "3.12.1",
		})
	}

	leaking := leaking(spans)
	slices.SortFunc(leaking, func(a, b otlptest.Span) int { return a.Start.Compare(b.Start) })
	equal(t, "leaking steps", numbers(leaking), []int64{3, 4, 5})
	equal(t, "spans with events", len(spans.Where(func(s otlptest.Span) bool { return len(s.Events) > 0 })), 3)
	first := leaking[0]
	equal(t, "times", []any{first.Start, first.End}, []any{at(2.25), at(2.75)})
	equal(t, "status", first.Status, "leak: 100 bytes of cuda-tensor a step at /app/worker.py:811 in Worker.train")
	includes(t, first.Attributes, otlptest.Attributes{
		"memphase.phase":                           "train/backward",
		"memphase.entries":                         int64(2),
		"memphase.cuda-tensor.allocated_bytes":     int64(500),
		"memphase.cuda-tensor.freed_bytes":         int64(400),
		"memphase.cuda-tensor.retained_bytes":      int64(100),
		"memphase.cuda-tensor.peak_bytes":          int64(900),
		"memphase.cuda-tensor.device.0.peak_bytes": nil,
	})
	finding := otlptest.Attributes{
		"memphase.finding.kind":           "leak",
		"memphase.finding.severity":       "problem",
		"memphase.finding.confidence":     "high",
		"memphase.finding.layer":          "cuda-tensor",
		"memphase.finding.phase":          "train/backward",
		"memphase.finding.bytes":          int64(300),
		"memphase.finding.bytes_per_step": int64(100),
		"memphase.finding.evidence":       "grew in every step",
		"memphase.finding.advice":         "detach it",
		"code.file.path":                  "/app/worker.py",
		"code.line.number":                int64(811),
		"code.function.name":              "Worker.train",
		"code.stacktrace":                 "/app/worker.py:811 in Worker.train\n/app/main.py:7 in <module>",
	}
	equal(t, "event", first.Events[0].Name, "memphase.finding")
	includes(t, first.Events[0].Attributes, finding)
	includes(t, spans.Named("finding")[0].Attributes, finding)
	equal(t, "status of the finding", spans.Named("finding")[0].Status, first.Status)
}

func TestLayout(t *testing.T) {
	var exports []otlptest.Spans
	eachProtocol(t, func(t *testing.T, protocol string) {
		spans, stats := newRig(t, otlptest.Start(t, protocol)).finish(report(steps(1, 5), leak()))
		checkLayout(t, spans, stats)
		exports = append(exports, spans)
	})
	equal(t, "a second export, IDs included", exports[len(exports)-1], exports[0])
}

func TestJaeger(t *testing.T) {
	for _, protocol := range []string{"grpc", "http/protobuf", "http/json"} {
		t.Run(protocol, func(t *testing.T) {
			jaeger := otlptest.StartJaeger(t)
			url := jaeger.HTTP
			if protocol == "grpc" {
				url = jaeger.GRPC
			}
			_, stats := newRig(t, &otlptest.Receiver{URL: url, Protocol: protocol}).finish(report(steps(1, 5), leak()))
			checkLayout(t, jaeger.Await(t, "train.py", func(spans otlptest.Spans) bool { return len(spans) >= stats.Spans }), stats)
		})
	}
}

func TestProcessesAreApart(t *testing.T) {
	r := report(steps(1, 3), leak())
	healthy := r.Processes[0]
	healthy.ID, healthy.PID, healthy.Rank = 2, 4008, record.NoRank
	r.Add(diagnose.AnalyzedProcess{Process: &healthy, Observed: r.Of(&r.Processes[0]).Observed})
	slices.Reverse(r.Processes)

	spans, stats := start(t).finish(r)
	for _, s := range spans {
		leaks := s.Resource["process.pid"] == int64(4007)
		_, ranked := s.Attributes["memphase.rank"]
		if leaks != (s.TraceID == stats.TraceID) || leaks != ranked || (s.Error && !leaks) {
			t.Errorf("mixed up: %+v", s)
		}
	}
	equal(t, "roots", len(spans.Named("steps")), 2)
}

func TestMissingPhases(t *testing.T) {
	r := report(steps(1, 3), leak())
	r.Findings[0].Site, r.Findings[0].Stack = record.Frame{}, nil
	r.Of(&r.Processes[0]).Observed.Timeline.Steps[2].Phases[1].Path = "train/a/b"

	spans, _ := start(t).finish(r)
	equal(t, "errors", leaking(spans), spans.Named("step")[2:])
	equal(t, "parent", spans.Named("train/a/b")[0].Parent, spans.Named("train")[2].ID)
}

func TestSeveralGPUs(t *testing.T) {
	all := steps(1, 1)
	all[0].Usage = nil
	for _, layer := range []record.Layer{record.CUDATensor, record.CUDACache, record.CUDADriver} {
		for device := range 8 {
			all[0].Usage = append(all[0].Usage, usage(record.Pool{Layer: layer, Device: device}, 1))
		}
	}
	all[0].Usage = append(all[0].Usage, usage(record.Pool{Layer: record.Mmap, Device: record.NoDevice}, 2))

	spans, _ := start(t).finish(report(all))
	includes(t, spans.Named("step")[0].Attributes, otlptest.Attributes{
		"memphase.cuda-driver.retained_bytes":          int64(8),
		"memphase.cuda-driver.device.7.retained_bytes": int64(1),
		"memphase.mmap.retained_bytes":                 int64(2),
		"memphase.mmap.device.-1.retained_bytes":       nil,
	})
}

func TestHostileNames(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		name := "a\xff\x1b" + strings.Repeat("é", testenv.Size(3<<20, 3<<10))
		f := leak()
		f.Phase, f.Evidence, f.Site.Function.File = name, recorded(name), name
		r := report([]*series.Step{steps(1, 3)[0]}, f)
		r.Findings[0].FirstStep, r.Job.Name = 1, name
		r.Of(&r.Processes[0]).Observed.Timeline.Steps[0].Phases[0].Path = name

		spans, _ := newRig(t, otlptest.Start(t, protocol)).finish(r)
		if got := spans.Errors()[0].Name; !strings.HasPrefix(got, "a\ufffd é") || len(got) > maxText {
			t.Errorf("the name is %.20q, of %d bytes", got, len(got))
		}
	})
}

func TestLongJobWithDeepStacks(t *testing.T) {
	f := leak()
	f.Site.Function.File = strings.Repeat("/deep", 40)
	f.Stack = &record.Stack{Frames: slices.Repeat([]record.Frame{f.Site}, 256)}
	other := f
	other.Site.Line++

	// One trace of these is more than a gRPC server takes at once.
	spans, stats := newRig(t, otlptest.Start(t, "grpc")).finish(report(steps(1, 600), f, other))
	equal(t, "errors", len(leaking(spans)), 598)
	roots := spans.Named("steps")
	equal(t, "first steps", values(roots, "memphase.first_step"), []any{int64(1), int64(251), int64(501)})
	equal(t, "links", [][]string{roots[0].Links, roots[1].Links, roots[2].Links}, [][]string{nil, {roots[0].TraceID}, {roots[1].TraceID}})
	equal(t, "trace to open", stats.TraceID, spans.Named("finding")[0].TraceID)
	if stack := spans.Errors()[0].Events[1].Attributes["code.stacktrace"].(string); !strings.HasSuffix(stack, " more frames") {
		t.Errorf("a stack of %d bytes was not cut", len(stack))
	}
}
