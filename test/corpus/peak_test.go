package corpus_test

import (
	"math"
	"slices"
	"testing"

	"github.com/memphase/memphase/test/corpus"
)

type role struct {
	Role  string
	Bytes int64
}

func sum(roles []role) (bytes int64) {
	for _, r := range roles {
		bytes += r.Bytes
	}
	return bytes
}

type layer struct {
	Layer  string
	Device int
	Peak   int64 `json:"peak_bytes"`
}

type peak struct {
	Layer        string
	Device       int
	Bytes        int64
	BeforeAttach int64 `json:"before_attach_bytes"`
	Roles        []role
	GPU          struct {
		Cache    int64  `json:"cache_bytes"`
		Other    int64  `json:"other_bytes"`
		Others   int64  `json:"other_processes_bytes"`
		Free     *int64 `json:"free_bytes"`
		Capacity int64  `json:"capacity_bytes"`
	}
	Estimates []struct {
		Change       string
		Bytes        int64
		LargestBatch float64 `json:"largest_batch"`
	}
}

type peakReport struct {
	Processes []struct {
		Layers []layer
		Peaks  []peak
	}
}

func TestPeaksAddUp(t *testing.T) {
	seen := 0
	for _, name := range corpus.Names(t) {
		var report peakReport
		decodeGolden(t, name, &report)
		for _, process := range report.Processes {
			for _, p := range process.Peaks {
				seen++
				if sum(p.Roles) != p.Bytes || !slices.Contains(process.Layers, layer{p.Layer, p.Device, p.Bytes - p.BeforeAttach}) {
					t.Errorf("%s: the peak is %+v, and the layers are %+v", name, p, process.Layers)
				}
				if g := p.GPU; g.Free != nil && p.Bytes+g.Cache+g.Other+g.Others+*g.Free != g.Capacity {
					t.Errorf("%s: beside %d bytes of tensors and %d free, the GPU has %+v", name, p.Bytes, *g.Free, g)
				}
				for _, e := range p.Estimates {
					if double := e.Change == "double-batch"; double && (e.Bytes < p.Bytes || e.Bytes > 2*p.Bytes) || !double && e.Bytes > p.Bytes {
						t.Errorf("%s: a peak of %d bytes would become %+v", name, p.Bytes, e)
					}
				}
			}
		}
	}
	if seen == 0 {
		t.Error("no recording has a peak")
	}
}

// The recording is a late attach to test/e2e/testdata/language_model.py --model llama. The figures are what PyTorch
// said in that job, and in jobs with each change. TestEstimatesAgainstChangedJobs in test/e2e measures them anew.
func TestPeakOfLlama(t *testing.T) {
	const mib = 1 << 20
	var report peakReport
	decodeGolden(t, "peak-llama", &report)
	p := report.Processes[0].Peaks[0]
	if p.Bytes != 1388314624 {
		t.Errorf("the peak is %d bytes", p.Bytes)
	}
	got := make(map[string]float64)
	for _, r := range p.Roles {
		got[r.Role] = float64(r.Bytes)
	}
	for _, e := range p.Estimates {
		got[e.Change] = float64(e.Bytes)
	}
	for name, want := range map[string]float64{
		"parameter": 135563264, "optimizer-state": 271126528, "activation": 800366596,
		"double-batch": 2180 * mib, "activation-checkpointing": 665 * mib, "8-bit-optimizer": 1123 * mib, "sharded-optimizer": 1092 * mib,
	} {
		if math.Abs(got[name]-want) > want/20 {
			t.Errorf("%s is %.0f bytes, and PyTorch said %.0f", name, got[name], want)
		}
	}
	// A batch of 62 fitted, and one of 65 did not.
	if largest := 8 * p.Estimates[0].LargestBatch; largest < 0.9*65 || largest > 62 {
		t.Errorf("the largest batch is %.1f", largest)
	}
}
