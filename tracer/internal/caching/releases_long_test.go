//go:build long

package caching

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestAgreesWithOlderPyTorch(t *testing.T) {
	for _, release := range []string{"2.5", "2.8"} {
		t.Run(release, func(t *testing.T) { testAgreement(t, testenv.OlderTorchCUDA(t, release)) })
	}
}
