package nvml_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/tracer/internal/nvml"
)

func TestVisible(t *testing.T) {
	a, b := nvml.GPU{UUID: "GPU-a1", Name: "H100"}, nvml.GPU{UUID: "GPU-a2", Name: "H100"}
	alike := []nvml.GPU{a, b}
	mixed := []nvml.GPU{a, {UUID: "GPU-b", Name: "T4"}}
	mps := []nvml.GPU{a, {UUID: "GPU-b", Name: "H100", MPS: true}}
	mig := []nvml.GPU{{UUID: "MIG-x", MIG: true}, {UUID: "MIG-y", MIG: true}}

	for _, test := range []struct {
		name    string
		gpus    []nvml.GPU
		visible *string
		order   string
		want    []string
	}{
		{"unset", alike, nil, "", []string{"GPU-a1", "GPU-a2"}},
		{"empty", alike, new(""), "", nil},
		{"indices", alike, new("1, 0"), "", []string{"GPU-a2", "GPU-a1"}},
		{"text after an index", alike, new("1gpu"), "", []string{"GPU-a2"}},
		{"out of range", alike, new("1,2,0"), "", []string{"GPU-a2"}},
		{"negative", alike, new("-1,0"), "", nil},
		{"repeated", alike, new("0,1,0"), "", nil},
		{"ambiguous prefix", alike, new("GPU-a"), "", nil},
		{"absent UUID", alike, new("GPU-a2,GPU-z,0"), "", []string{"GPU-a2"}},
		{"mixed models", mixed, nil, "", []string{"", ""}},
		{"mixed models by bus", mixed, new("1"), "PCI_BUS_ID", []string{"GPU-b"}},
		{"mixed models by prefix", mixed, new("GPU-b,GPU-a"), "", []string{"GPU-b", "GPU-a1"}},
		{"MPS by index", mps, new("0"), "PCI_BUS_ID", []string{""}},
		{"MPS by UUID", mps, new("GPU-b"), "", []string{"GPU-b"}},
		{"MPS on the only GPU", mps[1:], nil, "", []string{"GPU-b"}},
		{"MIG by index", mig, new("1"), "PCI_BUS_ID", []string{""}},
		{"MIG by UUID", mig, new("MIG-y"), "", []string{"MIG-y"}},
		{"MIG by its older name", mig, new("MIG-GPU-a1/1/0"), "", []string{""}},
		{"beside a silent GPU", []nvml.GPU{{}, a}, new("0"), "PCI_BUS_ID", []string{""}},
		{"no GPU", nil, new("0"), "", nil},
	} {
		if got := nvml.Visible(test.gpus, test.visible, test.order); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
