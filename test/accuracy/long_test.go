//go:build long

package accuracy_test

import "testing"

func TestAccuracyUnderSeeds(t *testing.T) { runAll(t, allCases, 1, 2, 3, 4, 5) }
