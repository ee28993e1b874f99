package growth_test

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/record"
)

// The heap's small lines are one leak together, whatever holds them. A line's tensors must not take on the other lines' holders.
func TestSameCauseNeedsEachHolder(t *testing.T) {
	leak := func(layer record.Layer, containers ...string) *diagnose.Finding {
		f := &diagnose.Finding{Kind: diagnose.Leak, Pool: layer.OnHost()}
		for _, name := range containers {
			f.Holders = append(f.Holders, diagnose.Holder{Holder: record.Holder{Kind: record.ByReference, Path: []record.Link{{Text: name}, {Text: "[*]"}}}})
		}
		return f
	}
	for _, test := range []struct {
		heap, tensors []string
		want          bool
	}{
		{[]string{"rows"}, []string{"rows"}, true},
		{[]string{"rows", "history"}, []string{"rows", "history"}, true},
		{[]string{"rows", "history"}, []string{"rows"}, false},
		{[]string{"rows", "history"}, []string{"history"}, false},
	} {
		if got := growth.SameCause(leak(record.Heap, test.heap...), leak(record.CPUTensor, test.tensors...)); got != test.want {
			t.Errorf("heap held by %v and tensors held by %v have one cause: %t", test.heap, test.tensors, got)
		}
	}
}
