package otlp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// deepLeak has 200 frames of torch's, with the user's model in the middle and script at the end.
func deepLeak() (f diagnose.Finding, lines []string) {
	f = leak()
	f.Stack = new(record.Stack)
	for i := range 200 {
		function := &record.Function{File: "/venv/lib/python3.12/site-packages/torch/nn/modules/module.py", Name: "Module._call_impl"}
		if file := map[int]string{80: "/app/模型.py", 120: "/app/loop.py", 199: "/app/main.py"}[i]; file != "" {
			function = &record.Function{File: file, Name: "run"}
		}
		f.Stack.Frames = append(f.Stack.Frames, record.Frame{Function: function, Line: i + 1})
		lines = append(lines, fmt.Sprintf("%s:%d in %s", function.File, i+1, function.Name))
	}
	f.Site = f.Stack.Frames[80]
	return f, lines
}

// framesOf returns the indices of the lines that a stack shows. It checks that they are whole and in order, and the others counted.
func framesOf(t *testing.T, stack string, lines []string) (shown []int) {
	t.Helper()
	next := 0
	for line := range strings.SplitSeq(stack, "\n") {
		var skipped int
		if _, err := fmt.Sscanf(line, "... %d more frame", &skipped); err == nil {
			next += skipped
			continue
		}
		equal(t, "frame", line, lines[next])
		shown, next = append(shown, next), next+1
	}
	equal(t, "frames shown or counted", next, len(lines))
	return shown
}

func TestStacksAreCutBetweenFrames(t *testing.T) {
	f, lines := deepLeak()
	for _, test := range []struct {
		env   string
		limit int
		want  []int
	}{
		{"", 2048, []int{0, 1, 2, 3, 80, 120, 199}},
		{"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=512", 512, []int{0, 1, 2, 80, 120, 199}},
		{"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=9000 OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT=70", 70, []int{80}},
		{"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=32768", 32768, []int{0, 100, 198}},
	} {
		t.Run(test.env, func(t *testing.T) {
			testenv.SetOTel(t, test.env)
			spans, _ := start(t).finish(report(steps(1, 3), f))
			stack := leaking(spans)[0].Events[0].Attributes["code.stacktrace"].(string)
			shown := framesOf(t, stack, lines)
			if len(stack) > test.limit || slices.ContainsFunc(test.want, func(i int) bool { return !slices.Contains(shown, i) }) {
				t.Errorf("%d bytes, with frames %v", len(stack), shown)
			}
		})
	}
}

// longNames has text of several bytes a character, and of no valid character, wherever a job can put any.
func longNames() *diagnose.Analysis {
	name := strings.Repeat("模\xff", 2000)
	f := leak()
	f.Phase, f.Evidence, f.Advice.Subject, f.Site.Function.File, f.Site.Function.Name = name, recorded(name), name, name, name
	f.Holders = []diagnose.Holder{{Recorded: name}}
	f.FirstStep, f.Postmortem = 1, &diagnose.Postmortem{Held: slices.Repeat([]diagnose.FailureUsage{{Bytes: 1, Phase: name[:400]}}, 16)}
	r := report(steps(1, 1), f)
	r.Processes[0].Name, r.Processes[0].Identity.Role = name, name
	step := r.Of(&r.Processes[0]).Observed.Timeline.Steps[0]
	step.Phases[0].Path, step.Usage[0].Pool.Layer = name, record.Layer(name)
	return r
}

func wantWithinLimits(t *testing.T, spans otlptest.Spans) {
	t.Helper()
	fits := func(what, text string, limit int) {
		if len(text) > limit || !utf8.ValidString(text) {
			t.Errorf("%.40s has %d bytes", what, len(text))
		}
	}
	for _, s := range spans {
		fits("a name", s.Name, 1024)
		fits("a status", s.Status, 2048)
		sets := []otlptest.Attributes{s.Attributes, s.Resource}
		for _, e := range s.Events {
			sets = append(sets, e.Attributes)
		}
		for _, attrs := range sets {
			for key, value := range attrs {
				fits("a key", key, 255)
				fits(key, fmt.Sprint(value), 2048)
			}
		}
	}
	if rows, _ := spans.Named("finding")[0].Attributes["memphase.finding.postmortem"].(string); !strings.HasSuffix(rows, " more rows") {
		t.Errorf("the post-mortem ends in %q", rows[max(0, len(rows)-40):])
	}
}

func TestTextFitsBackEnds(t *testing.T) {
	spans, _ := start(t).finish(longNames())
	wantWithinLimits(t, spans)
}

func TestJaegerTakesTheLongestText(t *testing.T) {
	jaeger := otlptest.StartJaeger(t)
	_, stats := newRig(t, &otlptest.Receiver{URL: jaeger.GRPC, Protocol: "grpc"}).finish(longNames())
	wantWithinLimits(t, jaeger.Await(t, "train.py", func(spans otlptest.Spans) bool { return len(spans) == stats.Spans }))
}

// onEightGPUs gives each span of the steps the figures of three layers on each GPU.
func onEightGPUs(all []*series.Step) []*series.Step {
	var pools []series.Usage
	for _, layer := range []record.Layer{record.CUDATensor, record.CUDACache, record.CUDADriver} {
		for device := range 8 {
			pools = append(pools, usage(record.Pool{Layer: layer, Device: device}, 1<<30))
		}
	}
	for _, step := range all {
		step.Usage = pools
		for i := range step.Phases {
			step.Phases[i].Usage = pools
		}
	}
	return all
}

func TestCountLimitsKeepWhatMatters(t *testing.T) {
	testenv.SetOTel(t, "OTEL_ATTRIBUTE_COUNT_LIMIT=5 OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=32 OTEL_SPAN_EVENT_COUNT_LIMIT=1")
	lesser := leak()
	lesser.Bytes, lesser.Confidence, lesser.Site.Line = 1, diagnose.Medium, 1
	spans, _ := start(t).finish(report(onEightGPUs(steps(1, 3)), leak(), lesser))
	span := leaking(spans)[0]
	equal(t, "attributes, events and the event's attributes", []int{len(span.Attributes), len(span.Events), len(span.Events[0].Attributes)}, []int{32, 1, 5})
	includes(t, span.Attributes, otlptest.Attributes{"memphase.step": int64(3), "memphase.cuda-driver.retained_bytes": int64(8 << 30)})
	includes(t, span.Events[0].Attributes, otlptest.Attributes{"memphase.finding.confidence": "high"})
}

func TestTracesFitTempo(t *testing.T) {
	sizes := make(map[string]int)
	r := scripted(t, "grpc", func(request otlptest.Request) *otlptest.Reply {
		sizes[request.Spans[0].TraceID] += request.Size
		return nil
	})
	r.finish(report(onEightGPUs(steps(1, 250))))
	if largest := slices.Max(slices.Collect(maps.Values(sizes))); largest > 5_000_000 {
		t.Errorf("a trace has %d bytes", largest)
	}
}
