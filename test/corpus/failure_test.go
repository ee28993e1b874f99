package corpus_test

import (
	"strings"
	"testing"
)

type failureReport struct {
	Findings []struct {
		Kind, Phase, Holder, Advice string
		Bytes                       int64
		Postmortem                  struct {
			Estimates []struct {
				Change string
				Bytes  int64
			}
		}
	}
}

// near reports whether some bytes are within 1% of what PyTorch counted, in MiB.
func near(bytes int64, mebibytes float64) bool {
	ratio := float64(bytes) / (1 << 20) / mebibytes
	return 0.99 < ratio && ratio < 1.01
}

func TestCheckpointLoadedAsAPauseEndsCountsWhole(t *testing.T) {
	// These are memory_allocated before and after the load.
	const before, after = 1338.1, 2665.1
	var report failureReport
	decodeGolden(t, "rollback", &report)
	f := report.Findings[1]
	if f.Kind != "held-across-phase" || !near(f.Bytes, after-before) || f.Phase != "rollback/checkpoint" {
		t.Errorf("the cause is %+v", f)
	}
	if !strings.Contains(f.Holder, "under trainer.ckpt ") || !strings.Contains(f.Advice, "map_location") {
		t.Errorf("the holder is %q, and the advice %q", f.Holder, f.Advice)
	}
}

// Attention grows with the square of a batch's length, and the logits do not.
func TestEstimatesForALongBatch(t *testing.T) {
	// These are max_memory_allocated of the same batch on a larger GPU.
	peaks := map[string]float64{"none": 11263.0, "activation-checkpointing": 6078.3}
	var report failureReport
	decodeGolden(t, "long-retry", &report)
	for _, e := range report.Findings[0].Postmortem.Estimates {
		if peak, ok := peaks[e.Change]; ok && near(e.Bytes, peak) {
			delete(peaks, e.Change)
		}
	}
	if len(peaks) > 0 {
		t.Errorf("the estimates %+v miss %v", report.Findings[0].Postmortem.Estimates, peaks)
	}
}

func TestPileThatNoSearchSawNamesTheCallOfTheModel(t *testing.T) {
	report, err := readGolden("quick-pile.txt")
	if err != nil {
		t.Fatal(err)
	}
	const want = "the process ended first; the model was called at evalpile.py:49 in evaluate\n         | preds.append(model(x))\n"
	if !strings.Contains(string(report), want) {
		t.Errorf("the report lacks %q", want)
	}
}

func TestAFlatHeapBearsOutNoLeak(t *testing.T) {
	report, err := readGolden("flat-heap.txt")
	if err != nil {
		t.Fatal(err)
	}
	// The job has two leaks, both on rank 1.
	if text := "\n" + string(report); strings.Count(text, "\nLEAK ") != 2 {
		t.Errorf("the report is:\n%s", report)
	}
}

func TestCacheOfAnotherStreamNamesWhatKeepsIt(t *testing.T) {
	var report struct {
		Findings []struct{ Kind, Holder string }
	}
	for name, holder := range map[string]string{"stranded": "pinned[*] (list of 5", "pinned-by-index": "pf.index"} {
		decodeGolden(t, name, &report)
		if f := report.Findings[1]; f.Kind != "cached-not-returned" || !strings.HasPrefix(f.Holder, holder) {
			t.Errorf("%s: the cause is %+v", name, f)
		}
	}
}

// The job counted 2809 MiB in its leak, which has also broken up the cache.
func TestLeakOfVaryingSizesLeadsThePostmortem(t *testing.T) {
	var report struct {
		Findings []struct {
			Kind       string
			Postmortem struct {
				Held []struct {
					Site  struct{ Line int }
					Bytes int64
				}
			}
		}
	}
	decodeGolden(t, "varying-leak", &report)
	if len(report.Findings) < 3 || report.Findings[1].Kind != "leak" || report.Findings[2].Kind != "fragmented" {
		t.Fatalf("the findings are %+v", report.Findings)
	}
	if top := report.Findings[0].Postmortem.Held[0]; top.Site.Line != 6 || !near(top.Bytes, 2809) {
		t.Errorf("the post-mortem begins with %+v", top)
	}
}

func TestRecompilationIsNotTakenForGarbage(t *testing.T) {
	var report struct {
		Findings []struct{ Kind, Severity string }
	}
	decodeGolden(t, "recompiles", &report)
	if f := report.Findings[0]; f.Kind != "leak" || f.Severity != "problem" {
		t.Errorf("the finding is %+v", f)
	}
}

func TestBufferThatIsReplacedInPausesIsNoLeak(t *testing.T) {
	var report struct{ Findings []struct{ Kind string } }
	if decodeGolden(t, "late-replaced", &report); len(report.Findings) > 0 {
		t.Errorf("the findings are %+v", report.Findings)
	}
}
