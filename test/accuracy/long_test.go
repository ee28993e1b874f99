//go:build long

package accuracy_test

import (
	"slices"
	"testing"
	"time"
)

func TestAccuracyUnderSeeds(t *testing.T) { runAll(t, allCases, 1, 2, 3, 4, 5) }

// Under seed 0 memphase starts each job, and under seed 1 it attaches.
func TestAccuracyLate(t *testing.T) { runAll(t, lateVariants(allCases, time.Minute), 0, 1) }

func TestAccuracyOfGrowth(t *testing.T) { runAll(t, slices.Concat(growthCases, libraryCases(t)), 0) }
