package governor

import (
	"testing"
	"time"

	"github.com/memphase/memphase/record"
)

// These steps, in milliseconds, are of jobs that take 150 for each whatever the detail. A negative one has a change of detail in it.
func TestLateEndsOfStepsAreNoNoise(t *testing.T) {
	for _, steps := range [][]int{
		{154, 150, 150, 150, 150, 150, 150, -154, 146, 152, 148, 150, 154, 147, 151, 154, 170, 128, 154, 216, 82, 147, 151, 154, 145, 153, 154, 144},
		{150, 150, 150, 150, -150, 151, 154, 149, 149, 154, 195, 103, 147, 151, 154, 145, 153, 154, 144, 154, 190, 108, 148, -242, 59, 150, 150, 150, 150, 150},
	} {
		var c clock
		detail, share := record.Full, 0.13
		for _, ms := range steps {
			if ms < 0 && detail == record.Full {
				detail, share = record.Paused, 0
			} else if ms < 0 {
				detail, share = record.Full, 0.13
			}
			c.add(&StepEnd{Duration: (time.Duration(ms) * time.Millisecond).Abs(), Detail: detail, Disturbed: ms < 0}, share)
		}
		if factor, measured := c.overall(); !measured || factor > 0.2 {
			t.Errorf("the factor is %.2f, and measured is %t, after %v", factor, measured, steps)
		}
	}
}
