//go:build long

package e2e_test

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestCPUGaps(t *testing.T) {
	testGaps(t, testenv.TorchCPU(t), "cpu")
}
