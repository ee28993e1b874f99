package correction_test

import (
	"maps"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose/internal/correction"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A list has 40 blocks that were seen to come from one line, and 5 from a pause that the tracer puts down to another.
func TestSeenBlocksCorrectTheLineOfTheirLike(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		size, alsoSeen int64
		want           map[string]int64
	}{
		"of one size":             {size: 8 * mib, want: map[string]int64{"leak": 360 * mib}},
		"of another size":         {size: 2 * mib, want: map[string]int64{"leak": 320 * mib, "other": 10 * mib}},
		"the other line is too":   {size: 8 * mib, alsoSeen: 4, want: map[string]int64{"leak": 320 * mib, "other": 72 * mib}},
		"but for one stale block": {size: 8 * mib, alsoSeen: 1, want: map[string]int64{"leak": 360 * mib, "other": 8 * mib}},
	} {
		job, seen := jobtest.New(), make(map[string]*record.Stack)
		job.Loop(10, func(int) {
			for _, name := range []string{"leak", "other"} {
				job.Call(name, 0, 0)
				seen[name] = &record.Stack{Frames: job.Intervals[len(job.Intervals)-1].Stack.Frames[1:]}
				seen[name].Frames = append([]record.Frame{{Function: &record.Function{File: name, Name: name}, Line: 1}}, seen[name].Frames...)
			}
		})
		holding := record.Holding{Holder: record.Holder{Kind: record.ByReference}, Pool: jobtest.Pool, Role: record.OtherRole}
		snapshot := record.Snapshot{Time: job.Process.End, Trigger: record.AtPeak, Pool: jobtest.Pool}
		add := func(stack *record.Stack, size, blocks int64) {
			holding.Shares, holding.Bytes = append(holding.Shares, record.Share{Stack: stack, Bytes: size * blocks, Blocks: blocks}), holding.Bytes+size*blocks
			change := record.Change{Origin: record.Origin{Pool: jobtest.Pool, Stack: stack}, Bytes: size * blocks, Blocks: blocks}
			snapshot.ByOrigin = append(snapshot.ByOrigin, record.LiveMemory{Change: change})
		}
		add(seen["leak"], 8*mib, 40)
		add(seen["other"].AsInferred(), c.size, 5)
		if c.alsoSeen > 0 {
			add(seen["other"], c.size, c.alsoSeen)
		}
		job.Searches = []record.Search{{Time: snapshot.Time.Add(-time.Millisecond), Holdings: []record.Holding{holding}}}
		job.Snapshots = []record.Snapshot{snapshot}

		rules, err := phase.NewRules(nil, "")
		if err != nil {
			t.Fatal(err)
		}
		p := correction.Apply(observed.FromHistory(&job.History, series.Build(rules, &job.History)))
		inSnapshot, inSearch := make(map[string]int64), make(map[string]int64)
		var inferred int64
		for _, k := range p.Snapshots[0].ByOrigin {
			if inSnapshot[k.Stack.Calls()[0].Function.Name] += k.Bytes; k.Stack.Inferred() {
				inferred += k.Blocks
			}
		}
		for _, share := range p.Searches[0].Holdings[0].Shares {
			inSearch[share.Stack.Calls()[0].Function.Name] += share.Bytes
		}
		if !maps.Equal(inSnapshot, c.want) || !maps.Equal(inSearch, c.want) || inferred != 5 {
			t.Errorf("%s: the snapshot has %v with %d blocks inferred, and the search %v; want %v", name, inSnapshot, inferred, inSearch, c.want)
		}
		if job.Searches[0].Holdings[0].Shares[1].Stack.Calls()[0].Function.Name != "other" {
			t.Errorf("%s: the history was changed", name)
		}
	}
}
