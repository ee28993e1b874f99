package ledger

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

func TestRenamedProcessKeepsItsLine(t *testing.T) {
	first := observed.NewReading(record.Reading{Total: 10, Lines: record.Amounts{record.ProcessLine(7, "python"): 4, record.ProcessLine(8, "gone"): 3}})
	last := observed.NewReading(record.Reading{Total: 12, Lines: record.Amounts{record.ProcessLine(7, "ray::Trainer"): 9, record.Files: 1}})
	want := []diagnose.Line{
		{User: diagnose.ProcessUser(7, "ray::Trainer"), Bytes: 9, Growth: 5},
		{User: diagnose.ProcessUser(8, "gone"), Growth: -3},
		{User: diagnose.User{Name: record.Files}, Bytes: 1, Growth: 1},
		{User: diagnose.User{Name: diagnose.Unexplained}, Bytes: 2, Growth: -1},
	}
	if diff := cmp.Diff(want, compare(&first, &last).Lines); diff != "" {
		t.Error(diff)
	}
}

func TestGPUAgreesWithAProcessThatOutranNVML(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	p := &observed.Process{Process: record.Process{PID: 7, Start: start, End: start.Add(time.Minute)}, Timeline: new(series.Timeline)}
	_, to := p.Steady()
	readings := observed.Series{observed.NewReading(record.Reading{
		Time: to.Add(-time.Second), Subject: "GPU-1", Total: 100, Lines: record.Amounts{record.ProcessLine(7, "python"): 60, record.ProcessLine(8, "other"): 40},
	})}
	l := OfGPU(p, []diagnose.Ledger{{Subject: "GPU-1", Total: diagnose.Line{Bytes: 90}}}, readings)
	if l.Total.Bytes != 130 || l.Lines[0].Bytes != 90 || l.Lines[1].Bytes != 40 || readings[0].Processes[0].Bytes != 60 {
		t.Errorf("the ledger is %+v, from %+v", l, readings)
	}
}
