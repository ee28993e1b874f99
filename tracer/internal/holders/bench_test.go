package holders

import (
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// BenchmarkSearch reads two million objects. It also compares the speed of the
// job meanwhile with its speed for as long again, while the reader only spins.
func BenchmarkSearch(b *testing.B) {
	for _, shape := range []string{"ordered", "shuffled", "lists", "chain"} {
		b.Run(shape, func(b *testing.B) {
			s := start(b, plain(b, "3.13"), "objects.py", "2000000", shape)
			debug.FreeOSMemory()
			const resetPeak = "5"
			check(b, os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0))
			var searched, alone float64
			for b.Loop() {
				s.resume(b)
				start := time.Now()
				if result := s.search(b); result.Objects < 2_000_000 || result.Note != "" {
					b.Fatalf("read %d objects; %s", result.Objects, result.Note)
				}
				took := time.Since(start)
				s.resume(b)
				searched += s.Rate

				b.StopTimer()
				for time.Since(start) < 2*took {
				}
				s.resume(b)
				alone += s.Rate
				b.StartTimer()
			}
			self, err := procfs.Self()
			check(b, err)
			status, err := self.NewStatus()
			check(b, err)
			b.ReportMetric(float64(status.VmHWM)/1e6, "peak-MB")
			b.ReportMetric(alone/searched, "job-time-ratio")
		})
	}
}
