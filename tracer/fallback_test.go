package tracer_test

import (
	"testing"

	"github.com/memphase/memphase/tracer"
)

func TestFallbacks(t *testing.T) {
	tracer.ForceFallbacks(t)
	t.Run("Python stacks", TestProbePythonStacks)
	t.Run("native stacks", TestProbeNativeStacks)
	t.Run("driver", TestProbeDriver)
	t.Run("shared memory", TestProbeSharedMemory)
	t.Run("many threads", TestProbeAgreesWithModel)
}
