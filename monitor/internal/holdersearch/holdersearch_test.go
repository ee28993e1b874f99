package holdersearch

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

var start = time.Unix(1_800_000_000, 0)

// A searcher is drained once a second, and answers each query at the next drain.
type searcher struct {
	second int
	// result is each search's, but for whether it was thorough.
	result  record.Search
	query   *tracer.Query
	queries []string
}

func (s *searcher) Now() time.Time { return start.Add(time.Duration(s.second) * time.Second) }

func (s *searcher) SearchHolders(_ record.ProcessID, query tracer.Query) bool {
	text := fmt.Sprint(s.second)
	if query.Urgent {
		text += " urgent"
	}
	if query.Thorough {
		text += " thorough"
	}
	s.query, s.queries = &query, append(s.queries, text)
	return true
}

func (s *searcher) run(seconds int, drain func(second int, scheduler *Scheduler)) []string {
	scheduler := New(s, 1, 4007)
	for s.second = range seconds {
		if s.query != nil {
			s.result.Thorough, s.query = s.query.Thorough, nil
			scheduler.Finished(&s.result)
		}
		drain(s.second, scheduler)
	}
	return s.queries
}

func TestSearches(t *testing.T) {
	lacking := Target{Subject: "a", Layer: record.CUDATensor, Grows: true}
	named, objects := lacking, Target{Subject: "b", Layer: record.Python, Grows: true, Named: true}
	named.Named = true
	unexplained := record.Search{Holdings: []record.Holding{{Holder: record.Holder{Kind: record.ByUnknown}, Pool: record.Pool{Layer: record.CPUTensor}, Bytes: 9, Blocks: 9}}}

	for name, c := range map[string]struct {
		Observation
		result record.Search
		want   []string
	}{
		"nothing to look for":      {},
		"a loop is searched once":  {Observation: Observation{HasLoop: true}, want: []string{"0"}},
		"unexplained tensors":      {Observation{HasLoop: true}, unexplained, []string{"0", "1 thorough"}},
		"a leak in a pause":        {Observation: Observation{Targets: []Target{lacking}}},
		"a named holder, seldom":   {Observation: Observation{Targets: []Target{named}, TensorsKnown: true}, want: []string{"0 urgent", "1", "5", "21"}},
		"slow searches are spaced": {Observation{Targets: []Target{named}, TensorsKnown: true}, record.Search{Took: 2 * time.Second}, []string{"0 urgent", "4", "24"}},
		"small objects":            {Observation: Observation{Targets: []Target{objects}}, want: []string{"0 urgent thorough", "1 thorough", "5 thorough", "21 thorough"}},
		"a lacking holder, eagerly": {
			Observation: Observation{Targets: []Target{lacking}, TensorsKnown: true},
			want:        []string{"0 urgent", "1 urgent thorough", "3 urgent thorough", "7 urgent thorough", "15 urgent thorough"},
		},
	} {
		got := (&searcher{result: c.result}).run(30, func(_ int, s *Scheduler) { s.Update(c.Observation) })
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

// Only a thorough search finds garbage, and new findings must not put that search off.
func TestNewFindingsKeepASearchThorough(t *testing.T) {
	unexplained := record.Holding{Holder: record.Holder{Kind: record.ByUnknown}, Pool: record.Pool{Layer: record.CUDATensor}, Bytes: 9, Blocks: 9}
	got := (&searcher{result: record.Search{Holdings: []record.Holding{unexplained}}}).run(2, func(second int, s *Scheduler) {
		s.Update(Observation{Targets: []Target{{Subject: fmt.Sprint(second), Layer: record.CUDATensor, Grows: true}}, TensorsKnown: true})
	})
	if diff := cmp.Diff([]string{"0 urgent", "1 urgent thorough"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestNewSamplesOfTheHeapAreSearched(t *testing.T) {
	o := Observation{Targets: []Target{{Subject: "a", Layer: record.Heap, Grows: true}}}
	got := new(searcher).run(12, func(second int, s *Scheduler) {
		if second == 11 {
			o.HeapSampledSince = start.Add(10 * time.Second)
		}
		s.Update(o)
	})
	if last := got[len(got)-1]; last != "11 urgent thorough" {
		t.Errorf("the searches are %q", got)
	}
}

func TestSearchesWhenMoreIsKept(t *testing.T) {
	const mib = 1 << 20
	levels := map[int]int64{0: 800 * mib, 5: 850 * mib, 10: 910 * mib, 15: 100 * mib, 20: 1000 * mib, 25: 1030 * mib}
	o := Observation{HasLoop: true}
	got := new(searcher).run(30, func(second int, s *Scheduler) {
		if level, changes := levels[second]; changes {
			o.KeptOnGPUs = level
		}
		s.Update(o)
	})
	if diff := cmp.Diff([]string{"0", "10", "25"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSearchesNearALimit(t *testing.T) {
	// The room is low in these seconds only.
	rooms := map[int]int64{0: 1000, 1: 600, 2: 400, 3: 300, 500: 900, 1200: 900}
	for isHelper, want := range map[bool][]string{false: {"0 urgent", "2 urgent", "1200 urgent"}, true: nil} {
		got := new(searcher).run(1300, func(second int, s *Scheduler) {
			if room, low := rooms[second]; low {
				s.NearLimit(room, func() bool { return isHelper })
			}
		})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("a helper: %t\n%s", isHelper, diff)
		}
	}
}

func TestTensorsAreNeededUntilTheFirstSearchIsDone(t *testing.T) {
	targets := []Target{{Subject: "a", Layer: record.CUDATensor, Grows: true}}
	s := New(new(searcher), 1, 4007)
	before := s.NeedsTensors(targets)
	s.Update(Observation{Targets: targets, TensorsKnown: true})
	during := s.NeedsTensors(targets)
	s.Finished(new(record.Search))
	if after := s.NeedsTensors(targets); !before || !during || after {
		t.Errorf("they are needed before: %t, during: %t, after: %t", before, during, after)
	}
}
