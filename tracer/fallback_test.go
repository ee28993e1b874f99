package tracer_test

import (
	"testing"

	"github.com/memphase/memphase/tracer"
)

func TestProbeFallbacks(t *testing.T) {
	tracer.ForceFallbacks(t)
	t.Run("Python stacks", TestProbePythonStacks)
	if testing.Short() {
		return
	}
	t.Run("native stacks", TestProbeNativeStacks)
	t.Run("driver", TestProbeDriver)
	t.Run("shared memory", TestProbeSharedMemory)
	t.Run("many threads", TestProbeAgreesWithModel)
}
