package correction_test

import (
	"maps"
	"testing"

	"github.com/memphase/memphase/diagnose/internal/correction"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// In its last complete step a job gains 600 MiB, of which the tracer puts 500 down to the forward pass.
func TestCountersContradictALineBeforeTheJump(t *testing.T) {
	const mib, steps = 1 << 20, 20
	for jumpsIn, want := range map[string]map[string]int64{
		"save":    {"save": 600 * mib},
		"forward": {"forward": 500 * mib, "save": 100 * mib},
	} {
		job, stacks := jobtest.New(), make(map[string]*record.Stack)
		job.Call("", 1000*mib, 1)
		job.Loop(steps+1, func(step int) {
			for _, name := range []string{"forward", "optimizer", "save"} {
				if step > steps && name != "forward" {
					return
				}
				bytes := map[string]int64{"forward": mib, "optimizer": -mib}[name]
				if step == steps && name == jumpsIn {
					bytes += 600 * mib
				}
				job.Call(name, bytes, 0)
				last := &job.Intervals[len(job.Intervals)-1]
				if step == steps/2 && name == "forward" {
					last.Probing.Detail = record.Move(record.Full, record.Paused)
				}
				marker := record.Frame{Function: &record.Function{Kind: record.Inference}}
				stacks[name] = &record.Stack{Frames: append([]record.Frame{marker}, last.Stack.Frames...)}
			}
		})
		job.Intervals = job.Intervals[:len(job.Intervals)-1]
		born, failed := job.Intervals[len(job.Intervals)-2].Start, job.Intervals[len(job.Intervals)-1].Start.Add(1)
		origin := func(name string, bytes int64) record.LiveMemory {
			change := record.Change{Origin: record.Origin{Pool: jobtest.Pool, Stack: stacks[name]}, Bytes: bytes, Blocks: 10}
			return record.LiveMemory{Change: change, Since: born, Latest: born}
		}
		job.Snapshots = []record.Snapshot{{
			Time: failed, Trigger: record.AtFailure, Pool: jobtest.Pool, Pressure: new(record.PressureEvent),
			ByOrigin: []record.LiveMemory{origin("forward", 500*mib), origin("save", 100*mib)},
		}}

		job.Snapshots = append(job.Snapshots, job.Snapshots[0])
		job.Snapshots[1].Trigger, job.Snapshots[1].Pressure = record.AtPeak, nil
		rules, err := phase.NewRules(nil, "")
		if err != nil {
			t.Fatal(err)
		}
		p := correction.Apply(observed.FromHistory(&job.History, series.Build(rules, &job.History)))
		for _, s := range p.Snapshots {
			got := make(map[string]int64)
			for _, k := range s.ByOrigin {
				got[k.Stack.Calls()[0].Function.Name] += k.Bytes
			}
			if !maps.Equal(got, want) {
				t.Errorf("with the jump in %s, the lines at the %s have %v, want %v", jumpsIn, s.Trigger, got, want)
			}
		}
	}
}
