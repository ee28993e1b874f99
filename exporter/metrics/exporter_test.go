package metrics

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func TestJob(t *testing.T) {
	p := newRig(t, Config{Listen: "0"}).after(0, leaky(t))

	const one = " host_name=n17 ~job=slurm-7 ~role=policy ~rank=1"
	const tensors = one + " ~layer=cuda-tensor ~device=0 ~gpu_uuid=GPU-1"
	perSecond := 3 * mib / stepTime.Seconds()
	for selector, want := range map[string]float64{
		"~findings ~phase=score ~finding_kind=leak ~finding_severity=problem ~finding_confidence=high" + tensors: 1,

		"~processes ~job_name=sft" + one:                            1,
		"~steps_total" + one:                                        steps,
		"~resident_bytes" + one:                                     100 * mib,
		"~layer_live_bytes ~rank=0":                                 0,
		"~layer_live_bytes" + tensors:                               steps * 3 * mib,
		"~layer_peak_bytes" + tensors:                               (steps*3 + 8) * mib,
		"~phase_live_bytes ~phase=load" + tensors:                   ((steps-1)*3 + 8) * mib,
		"~phase_peak_bytes ~phase=load ~rank=0":                     8 * mib,
		"~phase_retained_bytes ~phase=load" + tensors:               0,
		"~phase_retained_bytes ~phase=score" + tensors:              (steps - 1) * 3 * mib,
		"~leak_per_step_bytes ~phase=score" + tensors:               3 * mib,
		"~leak_size_bytes ~phase=score" + tensors:                   steps * 3 * mib,
		"~leak_rate_bytes_per_second ~phase=score" + tensors:        perSecond,
		"~exhaustion_room_bytes ~limit=gpu ~gpu_uuid=GPU-1" + one:   600 * mib,
		"~exhaustion_time_seconds ~limit=gpu ~gpu_uuid=GPU-1" + one: 600 * mib / perSecond,
		"~series_omitted":                                           0,
	} {
		p.has(t, selector, want)
	}
	for _, name := range []string{"~findings", "~leak_rate_bytes_per_second", "~exhaustion_time_seconds"} {
		p.lacks(t, name+" ~rank=0")
	}
	p.lacks(t, "~layer_live_bytes ~layer=rss-anon")
}

func TestJobWithNoIdentity(t *testing.T) {
	process := rank(0, mib)
	process.Process.Identity, process.Process.Rank, process.Readings = record.Identity{}, record.NoRank, nil
	p := newRig(t, Config{Listen: "0"}).after(0, report(t, "plain", process))

	p.has(t, "~findings ~rank= ~role= ~gpu_uuid=", 1)
	equal(t, "job", p.find("~findings")[0].labels["memphase_job"], "python train.py")
	p.lacks(t, "~exhaustion_time_seconds")
}

func TestSnapshotOwnsItsData(t *testing.T) {
	r, job := newRig(t, Config{Listen: "0"}), leaky(t)
	job.Processes[0].Lost = map[record.Loss]int64{record.LostStack: 2}
	r.after(0, job)
	job.Processes[0].Lost[record.LostStack] = 5
	clear(job.Findings)
	clear(job.Processes[1].Layers)
	*job.Of(&job.Processes[1]).Observed.Timeline = *job.Of(&job.Processes[0]).Observed.Timeline

	p := r.scrape()
	p.has(t, "~leak_per_step_bytes", 3*mib)
	p.has(t, "~layer_live_bytes ~rank=1", steps*3*mib)
	p.has(t, "~losses_total ~loss=stacks", 2)
}

func TestFindingOutlivesItsJob(t *testing.T) {
	r, job := newRig(t, Config{Listen: "0"}), leaky(t)
	r.Update([]*diagnose.Analysis{report(t, "leaky", rank(0, 0), rank(1, 0))}, Own{})

	// The last report follows at once, and is the only one with the finding.
	job.Processes[0].Ending, job.Processes[1].Ending = record.Exited, record.Killed
	r.Update([]*diagnose.Analysis{job}, Own{})
	p := r.scrape()
	p.has(t, "~findings", 1)
	p.has(t, "~processes ~rank=1", 0)
	p.has(t, "~layer_live_bytes ~rank=1", steps*3*mib)
	p.lacks(t, "~exhaustion_time_seconds")

	p = r.after(linger - time.Second)
	p.has(t, "~findings ~rank=1 ~phase=score", 1)
	p.has(t, "~leak_per_step_bytes", 3*mib)
	for _, name := range []string{"~processes", "~steps_total", "~layer_live_bytes", "~phase_peak_bytes"} {
		p.lacks(t, name)
	}

	for _, point := range r.after(time.Second) {
		equal(t, "job of "+point.labels["__name__"], point.labels["memphase_job"], "")
	}
	equal(t, "cases", len(r.findings.processes), 0)
}

func TestLayersAreReadNowAndThen(t *testing.T) {
	r := newRig(t, Config{Listen: "0"})
	r.after(0, report(t, "leaky", rank(0, 0), rank(1, 0)))
	r.Update([]*diagnose.Analysis{leaky(t)}, Own{})
	p := r.scrape()
	p.has(t, "~findings", 1)
	p.has(t, "~layer_live_bytes ~rank=1", 0)

	r.clock = r.usage.due
	r.Update([]*diagnose.Analysis{leaky(t)}, Own{})
	r.scrape().has(t, "~layer_live_bytes ~rank=1", steps*3*mib)
}

func TestRankEndsBeforeItsJob(t *testing.T) {
	r, job := newRig(t, Config{Listen: "0"}), leaky(t)
	job.Processes[1].Ending = record.Killed
	p := r.after(0, job)
	p.has(t, "~findings", 1)
	p.lacks(t, "~layer_live_bytes ~rank=1")
	r.after(linger, job).lacks(t, "~findings")
	r.after(time.Second, job).lacks(t, "~findings")
}

func TestWithdrawnFindingGoesAtOnce(t *testing.T) {
	r, job := newRig(t, Config{Listen: "0"}), leaky(t)
	r.after(0, job).has(t, "~findings", 1)
	job.Findings = nil
	p := r.after(0, job)
	p.lacks(t, "~findings")
	p.lacks(t, "~leak_size_bytes")
}

func TestWorkersAreFolded(t *testing.T) {
	r, one := newRig(t, Config{Listen: "0"}), report(t, "", rank(2, mib))
	const running = 4
	workers := testenv.Repeats(3000)
	p := r.after(0, copies(one, "loader", 1+workers, func(i int, p *diagnose.Process) {
		if p.Identity.Worker = i > 0; i > running {
			p.Ending = record.Exited
		}
	}))
	p.has(t, "~processes ~rank=2 ~worker=", 1)
	p.has(t, "~processes ~rank=2 ~worker=true", running)
	p.has(t, "~layer_live_bytes ~worker=true", running*steps*mib)
	p.has(t, "~leak_per_step_bytes ~worker=true", running*mib)
	p.has(t, "~steps_total", steps)
	equal(t, "series", len(p), len(r.after(linger, copies(one, "loader", 2, func(i int, p *diagnose.Process) { p.Identity.Worker = i > 0 }))))
}

func TestSeriesAreBounded(t *testing.T) {
	// Each of these ranks has 3 series of its own, 2 of its layer and 3 of the phase "load".
	const ranks, each = 2600, 8
	healthy := copies(report(t, "", rank(0, 0)), "huge", ranks, func(i int, p *diagnose.Process) { p.Rank = i })
	p := newRig(t, Config{Listen: "0"}).after(0, healthy, leaky(t))
	alone := newRig(t, Config{Listen: "0"}).after(0, leaky(t))

	ofJobs := func(p page) (n int) {
		for _, point := range p {
			equal(t, "the SDK's overflow", point.labels["otel_metric_overflow"], "")
			if point.labels["memphase_job"] != "" {
				n++
			}
		}
		return n
	}
	equal(t, "series", ofJobs(p), maxSeries)
	p.has(t, "~series_omitted", float64(ranks*each+ofJobs(alone)-maxSeries))
	equal(t, "ranks with steps", len(p.find("~steps_total ~job=huge")), ranks)
	// The job that came last loses only its phases.
	p.has(t, "~findings ~job=slurm-7", 1)
	p.has(t, "~leak_per_step_bytes ~job=slurm-7", 3*mib)
	p.has(t, "~layer_peak_bytes ~job=slurm-7 ~rank=1", (steps*3+8)*mib)
}

// manyPhases returns a job whose loop has so many phases, of which the last leaks.
func manyPhases(t testing.TB, phases int) *diagnose.Analysis {
	job := jobtest.New()
	job.Loop(12, func(int) {
		for i := range phases - 1 {
			job.Call(fmt.Sprint("part", i), 0, 0)
			job.Intervals[len(job.Intervals)-1].Usage = []record.Usage{{Pool: jobtest.Pool, Allocated: mib, Freed: mib}}
		}
		job.Call("last", mib, 1)
	})
	job.Process.Ending = ""
	return report(t, "phases", &job.History)
}

func TestPhasesAreBounded(t *testing.T) {
	const phases = 500
	p := newRig(t, Config{Listen: "0"}).after(0, manyPhases(t, phases))
	equal(t, "phases", len(p.find("~phase_peak_bytes")), maxRows/3)
	p.has(t, "~series_omitted", 3*phases-maxRows)
	p.has(t, "~findings ~phase=last", 1)
}

func TestNamesStayText(t *testing.T) {
	long := strings.Repeat("é", 1<<16)
	names := []string{"a\"} 1\nmemphase_findings{a=\"\\", "bad\xff\xfe", "\x1b[2J\x00", long + "1", long + "2", strings.Repeat("\xff", maxLabel)}
	job := copies(report(t, "", rank(0, mib)), "names", len(names), func(i int, p *diagnose.Process) {
		p.Identity = record.Identity{Job: names[i], JobName: names[i], Role: names[i]}
	})
	for i := range job.Findings {
		job.Findings[i].Phase = names[i]
	}
	found := newRig(t, Config{Listen: "0"}).after(0, job).find("~findings")
	equal(t, "findings", len(found), len(names))

	jobs := make(map[string]bool)
	for _, point := range found {
		jobs[point.labels["memphase_job"]] = true
		for name, value := range point.labels {
			if len(value) > maxLabel || !utf8.ValidString(value) || strings.ContainsAny(value, "\n\x1b\x00") {
				t.Errorf("%s is %q", name, value)
			}
		}
	}
	for _, want := range []string{`a"} 1 memphase_findings{a="\`, "bad\uFFFD\uFFFD", " [2J "} {
		equal(t, strconv.Quote(want), jobs[want], true)
	}
}

func TestLossesOnlyRise(t *testing.T) {
	r, first, second := newRig(t, Config{Listen: "0"}), leaky(t), report(t, "other", rank(0, 0))
	r.scrape().has(t, "~losses_total ~loss=events", 0)
	lost := map[record.Loss]int64{record.LostEvent: 3}
	first.Processes[0].Lost = lost
	r.after(0, first).has(t, "~losses_total ~loss=events", 3)
	r.after(0, first).has(t, "~losses_total ~loss=events", 3)

	// The other job has a process with the same ID.
	lost[record.LostEvent] = 5
	second.Processes[0].Lost = map[record.Loss]int64{record.LostEvent: 1, record.LostBlock: 7}
	r.after(0, first, second).has(t, "~losses_total ~loss=events", 6)

	p := r.after(0)
	p.has(t, "~losses_total ~loss=events", 6)
	p.has(t, "~losses_total ~loss=blocks", 7)
}

func TestOwnCost(t *testing.T) {
	cpu := func() float64 {
		var usage syscall.Rusage
		check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
	}
	ballast := []byte(strings.Repeat("x", 32*mib))
	r := newRig(t, Config{Listen: "0"})
	r.Update(nil, Own{SpansSent: 1, SpansThinned: 2, SpansDropped: 3, SpansQueued: 4, RecordingBytes: 5, IncompleteRecordings: 6})
	before, p, after := cpu(), r.scrape(), cpu()
	runtime.KeepAlive(ballast)

	for i, selector := range []string{
		"~spans_total ~outcome=sent", "~spans_total ~outcome=thinned", "~spans_total ~outcome=dropped",
		"~spans_queued", "~recordings_size_bytes", "~recordings_incomplete",
	} {
		p.has(t, selector, float64(i+1))
	}
	p.has(t, "~self_updates_total", 1)
	if got := p.find("~self_cpu_seconds_total")[0].value; got < before-1e-6 || got > after+1e-6 {
		t.Errorf("CPU time: got %v, want %v to %v", got, before, after)
	}
	// The first field is the size of the address space, in pages.
	statm, err := os.ReadFile("/proc/self/statm")
	check(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[0])
	check(t, err)
	if got := p.find("~self_resident_bytes")[0].value; got < 32*mib || got > float64(pages*os.Getpagesize()) {
		t.Errorf("resident memory: got %v", got)
	}
}

func BenchmarkUpdate(b *testing.B) {
	one := report(b, "", rank(0, mib))
	for _, n := range []int{8, 64, 1000} {
		reports := []*diagnose.Analysis{copies(one, "job", n, func(i int, p *diagnose.Process) { p.Rank = i })}
		r := newRig(b, Config{Listen: "0"})
		r.Update(reports, Own{})
		b.Run(fmt.Sprint(n, " leaking ranks"), func(b *testing.B) {
			for b.Loop() {
				r.usage.due = time.Time{}
				r.Update(reports, Own{})
			}
		})
		b.Run(fmt.Sprint(n, " leaking ranks, scrape and parse"), func(b *testing.B) {
			for b.Loop() {
				r.scrape()
			}
		})
	}
}
