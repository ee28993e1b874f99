package diagnose_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// analysisOf numbers its processes from 1, as every recording does.
func analysisOf(pids ...int) *diagnose.Analysis {
	a := diagnose.NewAnalysis(record.Job{})
	for i, pid := range pids {
		p := record.Process{ID: record.ProcessID(i + 1), PID: pid}
		a.Add(diagnose.AnalyzedProcess{Process: &diagnose.Process{Process: p}, Observed: &observed.Process{Process: p}})
	}
	return a
}

func TestProcessesKeepTheirInput(t *testing.T) {
	merged := diagnose.MergeAnalyses(analysisOf(10, 11), analysisOf(20, 21))
	for name, test := range map[string]struct {
		analysis *diagnose.Analysis
		want     []int
	}{
		"merged":   {merged, []int{10, 11, 20, 21}},
		"picked":   {merged.Only(func(p *diagnose.Process) bool { return p.PID > 10 }), []int{11, 20, 21}},
		"narrowed": {merged.Narrow(&diagnose.Filter{PIDs: []int{11, 21}}), []int{11, 21}},
	} {
		var reported, seen []int
		for p := range test.analysis.All() {
			reported, seen = append(reported, p.PID), append(seen, p.Observed.PID)
		}
		if !slices.Equal(reported, test.want) || !slices.Equal(seen, test.want) {
			t.Errorf("%s: the processes %v have the input of %v, want %v", name, reported, seen, test.want)
		}
	}
}
