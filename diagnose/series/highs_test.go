package series_test

import (
	"testing"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

func TestTensorsListedAfterTheLoop(t *testing.T) {
	const steps, late = 10, 8 << 20
	tensors, resident := record.CPUTensor.OnHost(), record.ResidentAnon.OnHost()
	for name, c := range map[string]struct {
		residentRise int64
		step         int
		phase        string
	}{
		"were there by its end": {4096, steps, ""},
		"are new":               {late, steps + 1, "exit"},
	} {
		job := jobtest.New()
		levels := func(inTensors, inAll int64) {
			job.Intervals[len(job.Intervals)-1].Usage = []record.Usage{{Pool: tensors, Peak: inTensors, Live: inTensors}, {Pool: resident, Peak: inAll, Live: inAll}}
		}
		job.Loop(steps, func(step int) {
			job.Call("load", 1, 1)
			job.Call("score", -1, -1)
			job.Call("log", 0, 0)
			levels(1<<20, 1<<30)
			if step == 3 {
				job.Intervals[len(job.Intervals)-1].Probing.Detail = record.Move(record.Full, record.Paused)
			}
		})
		job.Call("", 0, 0)
		levels(1<<20+late, 1<<30+c.residentRise)

		high := series.Build(rules(t, ""), &job.History).Highs.Of(tensors)
		if high.Bytes != 1<<20+late || high.Step != c.step || high.Phase != c.phase {
			t.Errorf("tensors that %s have the high %+v", name, high)
		}
	}
}
