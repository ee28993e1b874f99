package python

import (
	"math/rand/v2"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func FuzzCode(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for seed := range 100 {
		noise := make([]byte, 30*seed)
		_, _ = random.Read(noise)
		f.Add(uint8(seed), noise[:20*seed], noise[20*seed:25*seed], noise[25*seed:])
	}
	f.Fuzz(func(t *testing.T, minor uint8, bytecode, locations, exceptions []byte) {
		testenv.Bounded(t, func() {
			flow := releases[9+int(minor)%len(releases)].readFlow(bytecode, parseExceptionTable(exceptions))
			for _, lines := range []lineTable{parseLineTable(locations, 1), parseLineDeltas(locations, 1), parseLineStarts(locations, 1)} {
				for _, loop := range flow.loops(flow.order(), lines) {
					if loop.First > loop.Last {
						t.Errorf("a loop is %+v", loop)
					}
				}
			}
		})
	})
}
