package analysis_test

import (
	"bytes"
	stdjson "encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// brokenDown returns a search of a GPU with 1,000 MiB in 500 blocks. 60 variables have 1 MiB each, and the model has 100 MiB.
func brokenDown() record.Search {
	gpu := record.CUDATensor.On(0)
	b := record.Breakdown{
		Allocated: record.Allocated{Pool: gpu, Time: time.Unix(2, 0), Bytes: 1000 * mib, Blocks: 500},
		Parts: []record.Part{
			{Holder: by("shared"), Role: record.OtherRole, Bytes: 2000 * mib, Blocks: 1, Foreign: true},
			{Holder: by("model"), Role: record.Parameter, Bytes: 100 * mib, Blocks: 4},
		},
	}
	for i := range 60 {
		b.Parts = append(b.Parts, record.Part{Holder: by(fmt.Sprint("v", i)), Role: record.OtherRole, Bytes: mib, Blocks: 1})
	}
	return record.Search{Time: time.Unix(1, 0), Breakdowns: []record.Breakdown{b}, Holdings: []record.Holding{
		{Holder: by("model"), Pool: gpu, Role: record.Parameter, Bytes: 99 * mib, Blocks: 4},
		{Holder: record.Holder{Kind: record.ByUnknown}, Pool: gpu, Role: record.OtherRole, Bytes: 7 * mib, Blocks: 1},
	}}
}

func TestRowsOfAGPUAddUp(t *testing.T) {
	inv := analysis.TakeInventory([]record.Search{brokenDown()})
	var out bytes.Buffer
	check(t, json.WriteInventory(&out, new(record.Process), inv))
	type row struct {
		Bytes, Blocks int64
		Rest, Foreign bool
	}
	var shown struct {
		Holders struct{ Allocated, Roles, Items []row }
	}
	check(t, stdjson.Unmarshal(out.Bytes(), &shown))
	want := row{Bytes: 1000 * mib, Blocks: 500}
	for name, rows := range map[string][]row{"allocated": shown.Holders.Allocated, "roles": shown.Holders.Roles, "items": shown.Holders.Items} {
		var sum row
		for _, r := range rows {
			if !r.Foreign {
				sum.Bytes, sum.Blocks = sum.Bytes+r.Bytes, sum.Blocks+r.Blocks
			}
		}
		if sum != want {
			t.Errorf("the sum of %s is %+v", name, sum)
		}
	}
	// 46 of the variables have a place.
	if items := shown.Holders.Items; len(items) != 49 || items[48] != (row{Bytes: 854 * mib, Blocks: 450, Rest: true}) {
		t.Errorf("the items are %+v", items)
	}

	out.Reset()
	check(t, text.Style{}.WriteInventory(&out, new(record.Process), inv))
	// The table has room for 22 of the variables.
	for _, want := range []string{"878 MiB 474 cuda-tensor:0 the rest", "shared, outside PyTorch's allocator", "total cuda-tensor:0: 1000 MiB in 500 blocks"} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("%q is not in\n%s", want, &out)
		}
	}
}

func TestRoundingIsNoGrowth(t *testing.T) {
	with := brokenDown()
	without := record.Search{Time: with.Time, Holdings: with.Holdings}
	for _, searches := range [][]record.Search{{without, with}, {with, without}} {
		items := analysis.TakeInventory(searches).Items
		model := items[slices.IndexFunc(items, func(i diagnose.Item) bool { return i.Role == record.Parameter })]
		if model.New || model.Growth != 0 {
			t.Errorf("the model is %+v", model)
		}
	}
}

// A job that dies of its failure frees its variables before a search can break its GPU down.
func TestHoldersAtAFatalFailureAddUpToPyTorchsCount(t *testing.T) {
	job := jobtest.New()
	job.Process.Status = 1
	job.Loop(10, func(int) {
		job.Call(backward, 0, 0)
		job.Call(update, 0, 0)
	})
	failed := job.Process.End
	job.Snapshots = []record.Snapshot{{
		Time: failed, Trigger: record.AtFailure, Pool: jobtest.Pool, Basis: record.FromBlocks,
		Pressure: &record.PressureEvent{FailureKind: record.Refused, Scope: record.DeviceScope, PID: job.Process.PID, Count: 1, Wanted: mib},
		Levels:   []record.Level{{Pool: jobtest.Pool, Bytes: 1000 * mib}},
	}}
	job.Searches = []record.Search{{Time: failed.Add(time.Millisecond), Holdings: []record.Holding{
		{Holder: by("outputs"), Pool: jobtest.Pool, Role: record.OtherRole, Bytes: 700 * mib, Blocks: 30},
		{Holder: by("model"), Pool: jobtest.Pool, Role: record.Parameter, Bytes: 100 * mib, Blocks: 4},
	}}}
	var out bytes.Buffer
	check(t, text.Write(&out, analysis.Analyze(job.Recording(), defaultRules(t))))
	for _, want := range []string{"700 MiB 30 cuda-tensor:0 outputs", "200 MiB cuda-tensor:0 the rest", "total cuda-tensor:0: 1000 MiB, as PyTorch"} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("%q is not in\n%s", want, &out)
		}
	}
}
