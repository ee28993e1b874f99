package forecast_test

import (
	"maps"
	"math"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/forecast"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const mib = 1 << 20

var managed = record.Managed.On(0)

// leaking returns a running job that keeps some MiB in each step of 20 ms, which is 50 times as many a second.
func leaking(t *testing.T, pid int, pool record.Pool, perStep int64, readings ...record.Reading) *diagnose.Analysis {
	t.Helper()
	job := jobtest.New()
	job.Process.PID, job.Process.Ending, job.Readings = pid, "", readings
	job.Loop(120, func(int) {
		job.Call("load", 0, 0)
		job.Call("score", perStep*mib, min(perStep, 1))
		if interval := &job.Intervals[len(job.Intervals)-1]; interval.Usage != nil {
			interval.Usage[0].Pool, interval.Changes[0].Pool = pool, pool
			if pool == managed {
				interval.Usage, interval.Changes = append(interval.Usage, interval.Usage[0]), append(interval.Changes, interval.Changes[0])
				interval.Usage[0].Pool, interval.Changes[0].Pool = record.CUDADriver.On(0), record.CUDADriver.On(0)
			}
		}
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.AnalyzeSteps(job.Recording(), rules, analysis.Steps{})
}

func placedOn(uuid string, device int) record.Reading {
	return record.Reading{Scope: record.GPUScope, Subject: uuid, Device: device}
}

// gpuAt returns a reading of a GPU of 1100 MiB, of which the driver keeps 100.
func gpuAt(second int64, uuid string, used int64) record.Reading {
	return record.Reading{
		Time: time.Unix(second, 0), Scope: record.DeviceScope, Subject: uuid, Device: record.NoDevice, Total: max(used*mib, record.Unknown),
		Figures: record.Amounts{record.Limit: 1100 * mib, record.Reserved: 100 * mib},
	}
}

// cgroupAt returns a reading of a cgroup that uses 900 MiB, of which 400 are file cache.
func cgroupAt(second int64, path string, limit int64, pids ...int) record.Reading {
	r := record.Reading{
		Time: time.Unix(second, 0), Scope: record.CgroupScope, Subject: path, Device: record.NoDevice, Total: 900 * mib,
		Lines: record.Amounts{record.Files: 400 * mib}, Figures: record.Amounts{record.Limit: limit * mib},
	}
	for _, pid := range pids {
		r.Lines[record.ProcessLine(pid, "python train.py")] = mib
	}
	return r
}

func onMachine(available int64, r record.Reading) record.Reading {
	r.Figures[record.Available] = available * mib
	return r
}

func TestExhaustions(t *testing.T) {
	gpu, host := jobtest.Pool, record.Pool{Layer: record.CPUTensor, Device: record.NoDevice}
	edited := func(r *diagnose.Analysis, edit func(diagnose.AnalyzedProcess)) *diagnose.Analysis {
		edit(r.Of(&r.Processes[0]))
		return r
	}
	type jobs = []*diagnose.Analysis
	type left = map[string]float64
	for name, test := range map[string]struct {
		jobs jobs
		want left
	}{
		"one GPU":    {jobs{leaking(t, 1, gpu, 2, placedOn("A", 0), gpuAt(1, "A", 100), gpuAt(2, "A", 400))}, left{"A": 600.0 / 100}},
		"a full GPU": {jobs{leaking(t, 1, gpu, 2, placedOn("A", 0), gpuAt(1, "A", 1050))}, left{"A": 0}},
		"two jobs share a GPU, and a third has the latest reading": {jobs{
			leaking(t, 1, gpu, 2, placedOn("A", 0), gpuAt(1, "A", 100)),
			leaking(t, 2, gpu, 0, placedOn("A", 0), gpuAt(3, "A", 500)),
			leaking(t, 3, gpu, 3, placedOn("A", 0), gpuAt(2, "A", 200)),
		}, left{"A": 500.0 / 250}},
		"each has its own GPU 0": {jobs{
			leaking(t, 1, gpu, 1, placedOn("A", 0), placedOn("B", 1), gpuAt(1, "A", 100), gpuAt(1, "B", 100)),
			leaking(t, 2, gpu, 2, placedOn("B", 0), gpuAt(1, "B", 100)),
		}, left{"A": 900.0 / 50, "B": 900.0 / 100}},
		"the only GPU has no index": {jobs{leaking(t, 1, gpu, 2, placedOn("A", record.NoDevice), gpuAt(1, "A", 400))}, left{"A": 600.0 / 100}},
		"idle cache is room": {jobs{edited(leaking(t, 1, gpu, 2, placedOn("A", 0), gpuAt(1, "A", 1000)), func(p diagnose.AnalyzedProcess) {
			// Of 300 MiB of cache, the step needs 100 at its peak.
			last := p.Observed.Timeline.Steps[len(p.Observed.Timeline.Steps)-1]
			last.Usage[0].Peak += 100 * mib
			last.Usage = append(last.Usage, last.Usage[0])
			last.Usage[1].Pool.Layer, last.Usage[1].Live = record.CUDACache, 300*mib
		})}, left{"A": 200.0 / 100}},
		"a cgroup, whose file cache is room": {jobs{
			leaking(t, 1, host, 1, cgroupAt(1, "/job", 2000, 1, 2)), leaking(t, 2, host, 2), leaking(t, 3, host, 9),
		}, left{"/job": 1500.0 / 150}},
		"a machine with less room than the cgroup": {jobs{leaking(t, 1, host, 1, onMachine(100, cgroupAt(1, "/job", 2000, 1)))}, left{"/job": 100.0 / 50}},
		"a machine and no other limit":             {jobs{leaking(t, 1, host, 1, onMachine(9000, cgroupAt(1, "/job", 0, 1)))}, left{"/job": 9000.0 / 50}},
		"a process that moved":                     {jobs{leaking(t, 1, host, 1, cgroupAt(1, "/old", 2000, 1), cgroupAt(2, "/new", 1000, 1))}, left{"/new": 500.0 / 50}},
		"managed memory spills to the host": {jobs{
			leaking(t, 1, managed, 2, placedOn("A", 0), gpuAt(1, "A", 400), cgroupAt(1, "/job", 2000, 1)),
		}, left{"/job": (600.0 + 1500) / 100}},
		"managed memory makes way for other memory of the GPU": {jobs{
			leaking(t, 1, managed, 2, placedOn("A", 0), gpuAt(1, "A", 400), cgroupAt(1, "/job", 2000, 1)),
			leaking(t, 2, record.CUDADriver.On(0), 1, placedOn("A", 0)),
		}, left{"A": 600.0 / 50, "/job": (600.0 + 1500) / 100}},
		"the host is full before managed memory spills": {jobs{
			leaking(t, 1, managed, 1, placedOn("A", 0), gpuAt(1, "A", 0), cgroupAt(1, "/job", 600, 1, 2)), leaking(t, 2, host, 2),
		}, left{"/job": 100.0 / 100}},
		"a GPU with the host's memory adds no room": {jobs{
			leaking(t, 1, managed, 2, placedOn("A", 0), gpuAt(1, "A", record.Unknown), cgroupAt(1, "/job", 2000, 1)),
		}, left{"/job": 1500.0 / 100}},

		"no leak":                   {jobs{leaking(t, 1, gpu, 0, placedOn("A", 0), gpuAt(1, "A", 999))}, nil},
		"no limit":                  {jobs{leaking(t, 1, host, 1, cgroupAt(1, "/job", 0, 1))}, nil},
		"no total":                  {jobs{leaking(t, 1, gpu, 1, placedOn("A", 0), gpuAt(1, "A", record.Unknown))}, nil},
		"a GPU that is not known":   {jobs{leaking(t, 1, gpu, 1, placedOn("A", 1), gpuAt(1, "A", 1), cgroupAt(1, "/job", 2000, 1))}, nil},
		"a host leak fills no GPU":  {jobs{leaking(t, 1, host, 1, placedOn("A", 0), gpuAt(1, "A", 1))}, nil},
		"the same PID on some host": {jobs{leaking(t, 1, host, 0, cgroupAt(1, "/job", 2000, 1)), edited(leaking(t, 1, host, 1), func(p diagnose.AnalyzedProcess) { p.Host = "n18" })}, nil},
		"a process that has ended":  {jobs{edited(leaking(t, 1, host, 1, cgroupAt(1, "/job", 2000, 1)), func(p diagnose.AnalyzedProcess) { p.Ending = record.Killed })}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			got := forecast.Exhaustions(test.jobs...)
			if len(got) != len(test.want) {
				t.Fatalf("got %+v, want %v", got, test.want)
			}
			for i, e := range got {
				if want, ok := test.want[e.Subject]; !ok || math.Abs(e.Seconds()-want) > 1e-6 {
					t.Errorf("%s has %v s left, want %v", e.Subject, e.Seconds(), test.want)
				}
				if i > 0 && e.Seconds() < got[i-1].Seconds() {
					t.Errorf("%s should come first", e.Subject)
				}
			}
		})
	}
}

func TestNearLimit(t *testing.T) {
	host := record.Pool{Layer: record.CPUTensor, Device: record.NoDevice}
	for name, test := range map[string]struct {
		job  *diagnose.Analysis
		want map[record.ProcessID]int64
	}{
		"a GPU at nine tenths":   {leaking(t, 1, jobtest.Pool, 0, placedOn("A", 0), gpuAt(1, "A", 900)), map[record.ProcessID]int64{1: 100 * mib}},
		"a GPU just below":       {leaking(t, 1, jobtest.Pool, 0, placedOn("A", 0), gpuAt(1, "A", 899)), nil},
		"another's GPU":          {leaking(t, 1, jobtest.Pool, 0, placedOn("B", 0), gpuAt(1, "A", 990)), nil},
		"a cgroup":               {leaking(t, 1, host, 0, cgroupAt(1, "/job", 550, 1)), map[record.ProcessID]int64{1: 50 * mib}},
		"a cgroup of file cache": {leaking(t, 1, host, 0, cgroupAt(1, "/job", 900, 1)), nil},
		"the tighter of two": {
			leaking(t, 1, host, 0, cgroupAt(1, "/job", 550, 1), placedOn("A", 0), gpuAt(1, "A", 990)), map[record.ProcessID]int64{1: 10 * mib},
		},
	} {
		if got := forecast.NearLimit(test.job); !maps.Equal(got, test.want) {
			t.Errorf("%s: the room is %v, want %v", name, got, test.want)
		}
	}
}
