//go:build long

package e2e_test

import (
	"fmt"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// TestArenaBlame measures how often the line that asks for Python's arenas is
// the one that leaks. The comment on growth.pythonLeak has the result.
func TestArenaBlame(t *testing.T) {
	type score struct{ right, all int }
	scores := make(map[string]score)
	for _, version := range []string{"3.11", "3.12", "3.13"} {
		for _, kept := range []int{128, 512, 1536, 4096, 8192} {
			for _, passing := range []int{0, 64, 512, 2048, 6144} {
				job := torchJob(testenv.Torch{Python: testenv.Python(t, version)},
					"objects.py", fmt.Sprint(kept), fmt.Sprint(passing), fmt.Sprint(max(40, 16<<10/kept)))
				findings := byRun(t, job).Findings
				if len(findings) != 1 {
					t.Errorf("%v on %s: findings are %+v", job.args, version, findings)
					continue
				}
				f := findings[0]
				t.Logf("%v on %s: %s, in %s", job.args, version, f.Confidence, f.Phase)
				s := scores[f.Confidence]
				if s.all++; f.Site.Line == job.line(t, "python") {
					s.right++
				}
				scores[f.Confidence] = s
			}
		}
	}
	t.Logf("right, and all, by confidence: %v", scores)
	if medium := scores["medium"]; medium.all == 0 || 10*medium.right < 9*medium.all || scores["high"].all > 0 {
		t.Error("medium confidence must be right nine times in ten, and none may be high")
	}
}
