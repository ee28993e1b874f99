package holders

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/prometheus/procfs"
)

// damage overwrites words of a process's heap: with one another, with huge counts and with noise.
func damage(t *testing.T, memory *os.File, pid int, seed uint64) {
	proc, err := procfs.NewProc(pid)
	check(t, err)
	mappings, err := proc.ProcMaps()
	check(t, err)
	random := rand.New(rand.NewPCG(seed, 1))
	for _, m := range mappings {
		size := int64(m.EndAddr - m.StartAddr)
		if !m.Perms.Write || m.Pathname != "" && m.Pathname != "[heap]" || size > 6<<20 {
			continue
		}
		somewhere := func() int64 { return int64(m.StartAddr) + 8*random.Int64N(size/8) }
		for range size >> 12 {
			var word [8]byte
			switch random.IntN(5) {
			case 0:
				binary.LittleEndian.PutUint64(word[:], random.Uint64()>>random.IntN(64))
			case 2:
				binary.LittleEndian.PutUint64(word[:], random.Uint64())
			case 1:
				binary.LittleEndian.PutUint64(word[:], uint64(somewhere()))
			default:
				_, err = memory.ReadAt(word[:], somewhere())
				check(t, err)
			}
			_, err = memory.WriteAt(word[:], somewhere())
			check(t, err)
		}
	}
}
