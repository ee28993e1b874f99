package e2e_test

import (
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

type peak struct {
	Layer, Phase string
	Bytes        int64
	Earlier      int64 `json:"earlier_bytes"`
	LowerBound   bool  `json:"lower_bound"`
	Roles        roles
	Lines        []struct {
		Site  frame
		Phase string
		Bytes int64
	}
	GPU struct {
		Cache    int64 `json:"cache_bytes"`
		Other    int64 `json:"other_bytes"`
		Others   int64 `json:"other_processes_bytes"`
		Free     int64 `json:"free_bytes"`
		Capacity int64 `json:"capacity_bytes"`
	}
	Estimates []estimate
}

type roles []struct {
	Role  string
	Bytes int64
}

// of returns the bytes of some roles, or with none named of all.
func (r roles) of(names ...string) (bytes int64) {
	for _, role := range r {
		if names == nil || slices.Contains(names, role.Role) {
			bytes += role.Bytes
		}
	}
	return bytes
}

type estimate struct {
	Change       string
	Bytes        int64
	LargestBatch float64 `json:"largest_batch"`
	Unfragmented float64 `json:"largest_batch_unfragmented"`
}

// modelTruth is what PyTorch says of language_model.py.
type modelTruth struct{ Peak, Parameters, State, Saved int64 }

// A modelTrace is a late attach to language_model.py.
type modelTrace struct {
	*trace
	peak  peak
	model modelTruth
}

func languageModel(torch testenv.Torch, args ...string) job {
	return torchJob(torch, "language_model.py", args...)
}

// attachToModel lets the job end only once its tensors have been searched.
func attachToModel(t *testing.T, j job, flags ...string) *modelTrace {
	t.Helper()
	testenv.NeedRoot(t)
	j.args = append(slices.Clip(j.args), "--steps", "13")
	job := j.start(t, "3,11")
	job.awaitOutput("paused before 3")
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording, flags...)
	job.resume()
	job.awaitOutput("paused before 11")
	tracer.await("it had searched the job", func() bool {
		return slices.ContainsFunc(readReport(t, recording).Processes, func(p reportedProcess) bool { return p.Holders != nil })
	})
	job.resume()

	tr := &modelTrace{trace: conclude(t, job, tracer, recording)}
	check(t, json.Unmarshal([]byte(job.lastLine()), &tr.model))
	peaks := tr.main(t).Peaks
	if len(peaks) == 0 {
		t.Fatal("the report has no peak")
	}
	if tr.peak = peaks[0]; tr.peak.Roles.of() != tr.peak.Bytes {
		t.Errorf("the roles %v do not add up to %d", tr.peak.Roles, tr.peak.Bytes)
	}
	return tr
}

func wantWithin(t *testing.T, what string, got, want int64, share float64) {
	t.Helper()
	if t.Logf("%s: %d MiB, against %d MiB", what, got>>20, want>>20); want == 0 || math.Abs(float64(got-want)) > share*float64(want) {
		t.Errorf("%s: got %d bytes, and PyTorch says %d", what, got, want)
	}
}

// rounding is by how much PyTorch's allocator may make blocks larger than their tensors.
const rounding = 0.05

func TestPeakByRoleAfterAttach(t *testing.T) {
	shareGPUs(t)
	// Gradients that are only zeroed are from before the attach too.
	j := languageModel(testenv.TorchCUDA(t), "--batch", "4", "--length", "1024", "--keep-gradients")
	tr := attachToModel(t, j)
	p := tr.peak
	if p.Layer != "cuda-tensor" || p.Bytes != tr.model.Peak || p.Bytes != tr.main(t).layer("cuda-tensor").Peak || p.Phase != "backward" {
		t.Errorf("the peak is %+v, and PyTorch says %d", p, tr.model.Peak)
	}
	wantWithin(t, "parameters", p.Roles.of("parameter"), tr.model.Parameters, rounding)
	wantWithin(t, "gradients", p.Roles.of("gradient"), tr.model.Parameters, rounding)
	wantWithin(t, "optimizer state", p.Roles.of("optimizer-state"), tr.model.State, rounding)
	// By then the backward pass may have used up the loss's activations, which have the size of the logits.
	const logits = 4 * 1024 * 8000 * 4
	if got := p.Roles.of("activation"); got < tr.model.Saved-logits || float64(got) > (1+rounding)*float64(tr.model.Saved) {
		t.Errorf("the activations are %d bytes, and autograd saves %d", got, tr.model.Saved)
	}
	if other := p.Roles.of("other"); other > p.Bytes/20 {
		t.Errorf("%d bytes have no role", other)
	}
	widened := false
	for _, l := range p.Lines {
		widened = widened || l.Site.Line == j.line(t, "widen") && l.Bytes >= 8*4*1024*2048*4
	}
	if !widened {
		t.Errorf("the lines lack the widest activations of the 8 layers: %+v", p.Lines)
	}
	if g := p.GPU; p.Bytes+g.Cache+g.Other+g.Others+g.Free != g.Capacity || !testenv.RealGPU() && g.Other != contextBytes {
		t.Errorf("beside %d bytes of tensors, the GPU has %+v", p.Bytes, g)
	}

	summary := tr.memphase.stderr.String()
	summary = summary[max(0, strings.Index(summary, "\nPEAK")):]
	wantText(t, &tr.memphase.stderr, "allocated on GPU 0, with room for", "activations", "activation checkpointing", "x this one")
	if strings.Contains(summary, "PHASE") {
		t.Errorf("the summary has the tables of the report:\n%s", summary)
	}
}

func TestPeakOfCPUTensorsAfterAttach(t *testing.T) {
	j := languageModel(testenv.TorchCPU(t), "--device", "cpu", "--batch", "1", "--length", "8", "--optimizer", "fused")
	tr := attachToModel(t, j)
	for role, want := range map[string]int64{"parameter": tr.model.Parameters, "optimizer-state": tr.model.State} {
		if got := tr.peak.Roles.of(role); tr.peak.Layer != "cpu-tensor" || got != want {
			t.Errorf("%s has %d bytes of %s, and PyTorch says %d", role, got, tr.peak.Layer, want)
		}
	}
	wantWithin(t, "gradients", tr.peak.Roles.of("gradient"), tr.model.Parameters, rounding)
}
