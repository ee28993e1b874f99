package growth

import (
	"testing"

	"github.com/memphase/memphase/record"
)

func TestTensorsThatComeAndGoHaveNoRate(t *testing.T) {
	const tensors, kept = string(record.CPUTensor), record.HeapKept
	// Three scans fall ever later in a step, while the heap gains 2 a step.
	scans := func() map[string][]point {
		return map[string][]point{tensors: {{50, 0}, {60, 200}, {70, 400}}, kept: {{50, 500}, {60, 320}, {70, 140}}}
	}
	if rates := lineRates(scans(), 20, 500); rates[tensors] != 0 || rates[kept] != 2 {
		t.Errorf("within their swing, the rates are %v", rates)
	}
	if rates := lineRates(scans(), 20, 50); rates[tensors] != 20 || rates[kept] != -18 {
		t.Errorf("beyond their swing, the rates are %v", rates)
	}
}
