//go:build long

package e2e_test

import "testing"

func TestPickleOfExpandableSegments(t *testing.T) {
	for _, moment := range []string{"peak", "failure"} {
		t.Run(moment, func(t *testing.T) { traceMapped(t, moment, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True") })
	}
}
