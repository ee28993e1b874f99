package digest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record/recfile"
	"github.com/memphase/memphase/test/corpus"
)

func TestDigestGivesTheReportOfAFullAnalysis(t *testing.T) {
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	names := corpus.Names(t)
	for _, name := range names[:testenv.Repeats(len(names))] {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recording, err := recfile.Read(corpus.Unpack(t, name))
			check(t, err)
			report := analysis.Consume(recording, rules)
			digested, err := digest.Decode(report.Job, digest.Encode(report, nil))
			check(t, err)
			if diff := cmp.Diff(render(t, report), render(t, digested)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// The sample is of examples/leak_torch.py, which said that it leaked 4 MiB in each of 20 steps.
func TestVersion2(t *testing.T) {
	const path = "../../test/e2e/testdata/version5.db"
	recording, err := recfile.Read(path)
	check(t, err)
	data, err := recfile.ReadDigest(path)
	check(t, err)
	kept, err := digest.Decode(recording.Job, data)
	check(t, err)
	rules, err := phase.NewRules(nil, "")
	check(t, err)

	for source, report := range map[string]*diagnose.Report{"digest": kept, "rows": analysis.Analyze(recording, rules)} {
		if len(report.Findings) != 1 {
			t.Fatalf("the %s give %d findings", source, len(report.Findings))
		}
		if f := report.Findings[0]; f.Kind != diagnose.Leak || f.Site.Line != 41 || f.BytesPerStep != 4<<20 || f.Bytes != 20*4<<20 {
			t.Errorf("the %s give %+v", source, f)
		}
	}
}
