package text_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
	"github.com/memphase/memphase/test/corpus"
)

func healthyLlama(t *testing.T) *diagnose.Report {
	t.Helper()
	recording, err := recfile.Read(corpus.Unpack(t, "peak-llama"))
	if err != nil {
		t.Fatal(err)
	}
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.Analyze(recording, rules)
}

func written(t *testing.T, report *diagnose.Report) (whole, summary string) {
	t.Helper()
	var a, b strings.Builder
	style := text.Style{Columns: 120}
	if style.Write(&a, report) != nil || style.WriteSummary(&b, report) != nil {
		t.Fatal("cannot write the report")
	}
	return a.String(), b.String()
}

func TestHealthyReportBeginsWithItsPeak(t *testing.T) {
	whole, summary := written(t, healthyLlama(t))
	screen := strings.Join(strings.Split(whole, "\n")[:24], "\n")
	rest := screen
	for _, want := range []string{
		"NO LEAK FOUND", "with room for", "parameters", "optimizer state", "activations", "cache", "free",
		"in LlamaMLP.forward", "no change", "activation checkpointing", "sharded over 8 GPUs",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("no %q in its place in:\n%s", want, screen)
		}
	}
	if !strings.HasPrefix(summary, screen) || strings.Count(summary, "\n") > 30 || !strings.Contains(whole, "PHASE") {
		t.Errorf("the summary is:\n%s\nand the report:\n%s", summary, whole)
	}
}

func TestPeakOnGPUOfUnknownSize(t *testing.T) {
	report := healthyLlama(t)
	peak := &report.Processes[0].Peaks[0]
	peak.GPU.Capacity, peak.Phase = record.Unknown, "\x1b[2J"
	for i := range peak.Estimates {
		peak.Estimates[i].LargestBatch = record.Unknown
	}
	_, summary := written(t, report)
	if !strings.Contains(summary, "unknown") || !strings.Contains(summary, "twice the batch") ||
		strings.Contains(summary, "room for") || strings.Contains(summary, "this one") || strings.Contains(summary, "\x1b") {
		t.Errorf("the summary is:\n%s", summary)
	}
}

func TestFilterLeavesOutOtherPeaks(t *testing.T) {
	report := healthyLlama(t)
	for phase, want := range map[string]bool{"backward": true, "optimizer": false} {
		if whole, _ := written(t, report.Narrow(&diagnose.Filter{Phases: []string{phase}})); strings.Contains(whole, "allocated on GPU 0") != want {
			t.Errorf("with only %s, the report is:\n%s", phase, whole)
		}
	}
}
