package otlp

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func TestMain(m *testing.M) {
	testenv.UnsetOTel()
	os.Exit(m.Run())
}

var (
	epoch = time.Unix(time.Now().Unix()-1800, 0)
	gpu   = record.Pool{Layer: record.CUDATensor, Device: 0}
)

const spansPerStep = 4

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

func usage(pool record.Pool, n int64) series.Usage {
	return series.Usage{Usage: record.Usage{Pool: pool, Allocated: 5 * n, Freed: 4 * n, Peak: 9 * n, Live: 7 * n}, Retained: n}
}

// steps returns those numbered first to last. Step n ends at second n.
func steps(first, last int) (all []*series.Step) {
	for n := first; n <= last; n++ {
		span := func(from, to float64) series.Span {
			return series.Span{Start: at(float64(n-1) + from), End: at(float64(n-1) + to), Usage: []series.Usage{usage(gpu, 100)}}
		}
		all = append(all, &series.Step{Number: n, Name: int64(n), Span: span(0, 1), Phases: []series.Phase{
			{Path: "train", Span: span(0, 0.75), Entries: 1, Active: 750 * time.Millisecond},
			{Path: "train/backward", Span: span(0.25, 0.75), Entries: 2, Active: 400 * time.Millisecond},
			{Path: "eval", Span: span(0.75, 1), Entries: 1, Active: 250 * time.Millisecond},
		}})
	}
	return all
}

func recorded(text string) []diagnose.Fact { return []diagnose.Fact{diagnose.Recorded{Text: text}} }

func leak() diagnose.Finding {
	site := record.Frame{Function: &record.Function{File: "/app/worker.py", Name: "Worker.train"}, Line: 811}
	main := record.Frame{Function: &record.Function{File: "/app/main.py", Name: "<module>"}, Line: 7}
	return diagnose.Finding{
		Kind: diagnose.Leak, Severity: diagnose.Problem, Confidence: diagnose.High,
		Process: 1, PID: 4007, Pool: gpu, Phase: "train/backward",
		Site: site, Stack: &record.Stack{Frames: []record.Frame{site, main}},
		Bytes: 300, BytesPerStep: 100, FirstStep: 3,
		Evidence: recorded("grew in every step"), Advice: diagnose.Advice{Remedy: diagnose.RecordedAdvice, Subject: "detach it"},
	}
}

func report(steps []*series.Step, findings ...diagnose.Finding) *diagnose.Analysis {
	return reportOf(1, steps, findings...)
}

func reportOf(id record.ProcessID, steps []*series.Step, findings ...diagnose.Finding) *diagnose.Analysis {
	a := diagnose.NewAnalysis(record.Job{ID: "f00d", Name: "train.py", Host: "n17", Version: "v1"})
	a.Add(diagnose.AnalyzedProcess{
		Process: &diagnose.Process{
			Process: record.Process{ID: id, PID: 4007, Name: "python train.py", Rank: 2, Python: "3.12.1", Start: epoch},
			Judged:  true,
		},
		Observed: &observed.Process{Timeline: &series.Timeline{Steps: steps, Count: len(steps)}},
	})
	a.Findings = findings
	return a
}

// A rig is an exporter with a clock of its own, and its back end.
type rig struct {
	*Exporter
	t        *testing.T
	receiver *otlptest.Receiver
	clock    time.Time
	warnings []string
}

func newRig(t *testing.T, receiver *otlptest.Receiver, sent ...record.Sent) *rig {
	t.Helper()
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", receiver.Protocol)
	r := &rig{t: t, receiver: receiver, clock: epoch}
	var err error
	r.Exporter, err = New(Config{Endpoint: receiver.URL, Sent: sent, Warn: func(err error) { r.warnings = append(r.warnings, err.Error()) }})
	if err != nil {
		t.Fatal(err)
	}
	r.now = func() time.Time { return r.clock }
	t.Cleanup(func() { _, _ = r.Close(t.Context()) })
	return r
}

func start(t *testing.T) *rig {
	t.Helper()
	return newRig(t, otlptest.Start(t, "http/protobuf"))
}

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(protocol, func(t *testing.T) { test(t, protocol) })
	}
}

// after updates the exporter when some time has passed.
func (r *rig) after(d time.Duration, report *diagnose.Analysis) {
	r.clock = r.clock.Add(d)
	r.Update(report, false)
}

func (r *rig) until(done func() bool) {
	r.t.Helper()
	r.receiver.Await(r.t, func(otlptest.Spans) bool { return done() })
}

// delivered waits until the queue is empty.
func (r *rig) delivered() otlptest.Spans {
	r.t.Helper()
	r.until(func() bool { return r.sender.head() == nil })
	return r.receiver.Spans()
}

func (r *rig) finish(report *diagnose.Analysis) (otlptest.Spans, Stats) {
	r.t.Helper()
	r.Update(report, true)
	spans := r.delivered()
	stats, err := r.Close(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	return spans, stats
}

// leaking returns the spans of steps and phases that have error status.
func leaking(spans otlptest.Spans) otlptest.Spans {
	return spans.Errors().Where(func(s otlptest.Span) bool { return s.Name != "finding" })
}

func values(spans otlptest.Spans, key string) (all []any) {
	for _, s := range spans {
		all = append(all, s.Attributes[key])
	}
	return all
}

func numbers(spans otlptest.Spans) (all []int64) {
	for _, v := range values(spans, "memphase.step") {
		all = append(all, v.(int64))
	}
	return all
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func includes(t *testing.T, got, want otlptest.Attributes) {
	t.Helper()
	for key, value := range want {
		equal(t, key, got[key], value)
	}
}

func oneLine(t *testing.T, message string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(message, part) || strings.Contains(message, "\n") {
			t.Errorf("got %q, want one line with %q", message, part)
		}
	}
}
