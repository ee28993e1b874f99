//go:build long

package caching

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestAgreesWithOlderPyTorch(t *testing.T) {
	testAgreement(t, testenv.OlderTorchCUDA(t))
}
