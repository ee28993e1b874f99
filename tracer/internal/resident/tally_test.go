package resident

import (
	"math/rand/v2"
	"testing"
)

func TestTallyAgreesWithAByteByByteModel(t *testing.T) {
	const size = 200
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var got tally
		var kinds [size]kind
		for addr := r.Uint64N(10); addr < size; addr += r.Uint64N(3) {
			next := run{span{addr, min(size, addr+1+r.Uint64N(30))}, 1 << r.IntN(5)}
			got.runs = append(got.runs, next)
			for ; addr < next.end; addr++ {
				kinds[addr] = next.kind
			}
		}

		var want [NumLines]int64
		for range 3 {
			mask := kind(r.IntN(int(allPages) + 1))
			claims := make([]claim, r.IntN(8))
			for i := range claims {
				start := r.Uint64N(size)
				claims[i] = claim{span{start, min(size, start+r.Uint64N(60))}, Line(r.IntN(int(NumLines)))}
				for addr := start; addr < claims[i].end; addr++ {
					if kinds[addr]&mask != 0 {
						want[claims[i].line]++
						kinds[addr] = 0
					}
				}
			}
			got.take(mask, flatten(claims)...)
		}
		if got.lines != want {
			t.Fatalf("got %v, want %v", got.lines, want)
		}
	}
}
