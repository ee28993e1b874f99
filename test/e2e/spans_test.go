package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
)

// wantVerdict checks that spans say what the report of a trace says.
func wantVerdict(t *testing.T, spans otlptest.Spans, tr *trace) {
	t.Helper()
	// On a busy machine start-up outlasts the wait for a verdict, and is sent as windows of time.
	spans = spans.Where(func(s otlptest.Span) bool { return s.Attributes["memphase.window"] == nil })
	f, steps := tr.Findings[0], tr.main(t).Steps
	if got := len(spans.Named("step")); got != steps {
		t.Errorf("%d step spans for %d steps", got, steps)
	}
	leaking := spans.Named(f.Phase)
	if len(leaking) != steps || len(leaking.Errors()) < steps-1 {
		t.Fatalf("%d spans of %s, %d of them errors, for %d steps", len(leaking), f.Phase, len(leaking.Errors()), steps)
	}
	for _, span := range spans.Errors() {
		if span.Name != f.Phase && span.Name != "finding" {
			t.Errorf("the innocent span %s has error status", span.Name)
		}
	}
	if len(spans.Named("finding").Errors()) == 0 {
		t.Error("no finding span has error status")
	}

	step := spans.Named("step")[steps-1].Attributes
	if resident, _ := step["memphase.rss-anon.live_bytes"].(int64); resident <= 0 {
		t.Errorf("no resident bytes in %v", step)
	}
	if f.Layer == "cuda-tensor" && step["memphase.ledger.gpu.0.cuda-tensor_bytes"] != tr.truth.Live {
		t.Errorf("the last step's ledger lacks torch's %d bytes: %v", tr.truth.Live, step)
	}

	last := leaking.Where(func(s otlptest.Span) bool { return s.Attributes["memphase.step"] == int64(steps) })[0]
	for _, kind := range []string{"allocated", "freed", "peak"} {
		if bytes, _ := last.Attributes["memphase."+f.Layer+"."+kind+"_bytes"].(int64); bytes <= 0 {
			t.Errorf("no %s bytes in %v", kind, last.Attributes)
		}
	}
	if got := last.Attributes["memphase."+f.Layer+".retained_bytes"]; got != tr.truth.BytesPerStep {
		t.Errorf("the span retained %v bytes, and the job says %d", got, tr.truth.BytesPerStep)
	}
	if len(last.Events) != 1 || last.Events[0].Name != "memphase.finding" {
		t.Fatalf("events are %+v", last.Events)
	}
	event := last.Events[0].Attributes
	stack, _ := event["code.stacktrace"].(string)
	if event["code.line.number"] != int64(f.Site.Line) || event["code.file.path"] != f.Site.File || !strings.Contains(stack, f.Site.File) {
		t.Errorf("the event has %v, and the report %+v", event, f.Site)
	}
}

func TestCPUSpansOverHTTP(t *testing.T) {
	testSpans(t, testenv.TorchCPU(t), "cpu", "http/protobuf")
}

func TestCUDASpansOverGRPC(t *testing.T) {
	testSpans(t, testenv.TorchCUDA(t), "cuda", "grpc")
}

func testSpans(t *testing.T, torch testenv.Torch, device, protocol string) {
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		receiver := otlptest.Start(t, protocol)
		setenv(t, receiver.Env()...)
		job := torchJob(torch, "train.py", device, "learn")
		tr := trace(t, job)
		tr.wantLeak(t, job, device+"-tensor", "learn/backward", "learn")
		wantVerdict(t, receiver.Spans(), tr)

		sent := len(receiver.Spans())
		wantText(t, &memphase(t, "report", "--format", "otlp", tr.recording).wantStatus(0).stderr, "sent 0 spans")
		if again := len(receiver.Spans()) - sent; again != 0 {
			t.Errorf("%d spans were sent twice", again)
		}
	})
}

func TestVerdictComesWhileJobRuns(t *testing.T) {
	testenv.NeedRoot(t)
	receiver := otlptest.Start(t, "http/protobuf")
	script := filepath.Join(testenv.Root(t), "examples/leak_stdlib.py")
	job := start(t, exec.Command(testenv.Python(t, "3.13"), script, "--steps", "1000"))
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording, "--otlp-endpoint", receiver.URL)

	tracer.awaitOutput("leak of 2.00 MiB a step in mmap, phase transform")
	receiver.Await(t, func(spans otlptest.Spans) bool { return len(spans.Named("transform").Errors()) > 0 })
	if growing := readReport(t, recording); len(growing.Findings) != 1 || growing.main(t).Ending != "" {
		t.Errorf("the growing recording reads as %+v", growing)
	}

	tracer.signal(os.Interrupt)
	wantText(t, &tracer.wantStatus(0).stderr, "LEAK", "start at trace")
	if n := strings.Count(tracer.stderr.String(), "leak of"); n != 1 {
		t.Errorf("the finding was announced %d times", n)
	}
}

func TestSpansHaveALateIdentity(t *testing.T) {
	testenv.NeedRoot(t)
	const (
		submitter = "4bf92f3577b34da6a3ce929d0e0e4736"
		script    = `import os, runpy, sys
os.environ.update(RANK="3", SLURM_JOB_ID="47", SLURM_CLUSTER_NAME="east", SLURM_JOB_NAME="gpt", TRACEPARENT=sys.argv.pop())
runpy.run_path(sys.argv.pop(1), run_name="__main__")`
	)
	receiver := otlptest.Start(t, "grpc")
	setenv(t, receiver.Env()...)
	example := filepath.Join(testenv.Root(t), "examples/leak_stdlib.py")
	job := start(t, exec.Command(testenv.Python(t, "3.13"), "-c", script, example, "--steps", "1000", "00-"+submitter+"-00f067aa0ba902b7-01"))
	tracer := attach(t, job, filepath.Join(t.TempDir(), "job.db"))

	found := func(spans otlptest.Spans) otlptest.Spans {
		return spans.Where(func(s otlptest.Span) bool { return s.Attributes["memphase.job"] == "slurm/east/47" })
	}
	spans := found(receiver.Await(t, func(spans otlptest.Spans) bool { return len(found(spans).Named("transform").Errors()) > 0 }))
	if s := spans.Errors()[0]; s.Attributes["memphase.rank"] != int64(3) || s.Resource["service.name"] != "gpt" {
		t.Errorf("the leaking span has %v of %v", s.Attributes, s.Resource)
	}
	if links := spans.Named("steps")[0].Links; !slices.Contains(links, submitter) {
		t.Errorf("the root links to %v", links)
	}
	tracer.signal(os.Interrupt)
	tracer.wantStatus(0)
}

// What a dead endpoint missed is sent later, to a real Jaeger.
func TestDeadEndpointThenJaeger(t *testing.T) {
	dead := otlptest.Dead(t)
	job := torchJob(testenv.TorchCPU(t), "train.py", "cpu", "score")
	tr := byRun(t, job, "--otlp-endpoint", dead)
	tr.wantLeak(t, job, "cpu-tensor", "score/forward", "score")
	wantText(t, &tr.memphase.stderr, dead, "memphase report --format otlp "+tr.recording+" --otlp-endpoint "+dead)
	wantOneLine(t, memphase(t, "report", "--format", "otlp", "--otlp-endpoint", dead, tr.recording), 1, dead)

	jaeger := otlptest.StartJaeger(t)
	sender := memphase(t, "report", "--format", "otlp", "--otlp-endpoint", jaeger.HTTP, tr.recording).wantStatus(0)
	var sent int
	_, news, _ := strings.Cut(sender.stderr.String(), ": sent ")
	if _, err := fmt.Sscan(news, &sent); err != nil {
		t.Fatalf("no count of spans in %q", &sender.stderr)
	}
	spans := jaeger.Await(t, "python train.py", func(spans otlptest.Spans) bool { return len(spans) == sent })
	wantVerdict(t, spans, tr)
	for _, span := range spans {
		if len(span.Warnings) > 0 {
			t.Errorf("Jaeger finds fault with %s: %v", span.Name, span.Warnings)
		}
	}
}
