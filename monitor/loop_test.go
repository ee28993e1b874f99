package monitor

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/monitor/internal/archive"
	"github.com/memphase/memphase/monitor/internal/replay"
	"github.com/memphase/memphase/monitor/internal/sink"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is the loop with its real sinks, over a replay.
type rig struct {
	t      *testing.T
	source *replay.Source
	loop   *loop
	// path is the recording that trace writes.
	path string
	// watch is shown the reports of each drain.
	watch func([]*diagnose.Analysis)
	said  testenv.Buffer
}

func newRig(t *testing.T, source *replay.Source, settings Settings) *rig {
	t.Helper()
	r := &rig{t: t, source: source, path: filepath.Join(t.TempDir(), "job.db"), watch: func([]*diagnose.Analysis) {}}
	m := &Monitor{Settings: settings, Log: &r.said, Watch: func(reports []*diagnose.Analysis) { r.watch(reports) }}
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	sinks, err := sink.Open(m.sinkConfig(source.Now))
	check(t, err)
	t.Cleanup(sinks.Close)
	r.loop = newLoop(m, source, rules, sinks)
	return r
}

// messages returns the matches of a pattern in all that the monitor has said.
func (r *rig) messages(pattern string) []string {
	return regexp.MustCompile("(?m)"+pattern).FindAllString(r.said.String(), -1)
}

func (r *rig) wantOnce(patterns ...string) {
	r.t.Helper()
	for _, pattern := range patterns {
		if n := len(r.messages(pattern)); n != 1 {
			r.t.Errorf("%q was said %d times in:\n%s", pattern, n, &r.said)
		}
	}
}

func (r *rig) running() bool { return r.source.Running() > 0 }

// trace runs the loop as attach does, and returns the recording that it wrote.
func (r *rig) trace() *record.Recording {
	r.t.Helper()
	j, err := r.loop.createJob(r.path, "replay")
	check(r.t, err)
	check(r.t, r.loop.run(r.t.Context(), j.add, r.running))
	check(r.t, r.loop.finishJobs())
	return read(r.t, r.path)
}

func (r *rig) openArchive(path string) *archive.Archive {
	r.t.Helper()
	folder, err := r.loop.monitor.openArchive(path, MinDisk)
	check(r.t, err)
	r.t.Cleanup(folder.Close)
	return folder
}

func read(t *testing.T, path string) *record.Recording {
	t.Helper()
	recording, err := recfile.Read(path)
	check(t, err)
	return recording
}

// leakOfTensors is examples/leak_torch.py, which keeps 4 MiB in each of 40 steps.
func leakOfTensors(t *testing.T) *record.Recording {
	return read(t, "../test/e2e/testdata/version4.db")
}

// verdict returns the keys and rates of the problems in a recording.
func verdict(t *testing.T, recording *record.Recording) map[string]int64 {
	t.Helper()
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	problems := make(map[string]int64)
	for _, f := range analysis.Analyze(recording, rules).Findings {
		if f.Severity == diagnose.Problem {
			problems[f.Key()] = f.BytesPerStep
		}
	}
	return problems
}

// steadyJob is a healthy loop with 20 steps a second, whose probes take a share of its time.
func steadyJob(length time.Duration, overhead float64) *record.Recording {
	const calls = 5
	job := jobtest.New()
	job.Loop(int(length/(calls*jobtest.Pause)), func(int) {
		job.Call("forward", 1<<20, 1)
		job.Call("backward", 0, 0)
		job.Call("update", 0, 0)
		job.Call("report", 0, 0)
		job.Call("forward", -1<<20, -1)
	})
	for i := range job.Intervals {
		interval := &job.Intervals[i]
		interval.Probing.Time = record.Steady(time.Duration(overhead * float64(interval.Start.Sub(job.Process.Start))))
	}
	return job.Recording()
}

func TestLeakReachesEveryOutput(t *testing.T) {
	receiver := otlptest.Start(t, "http/protobuf")
	t.Setenv("OTEL_METRICS_EXPORTER", "none")
	original := leakOfTensors(t)
	r := newRig(t, replay.New(original), Settings{Endpoint: receiver.URL, Listen: "127.0.0.1:0"})
	written := r.trace()

	r.wantOnce(
		`^memphase: step \d+: leak of 4.00 MiB a step in cuda-tensor:0, phase evaluate, leak_torch.py:41`,
		`^memphase: the cuda-tensor of pid \d+ from leak_torch.py:41.* is held by log\[\*\]`,
		`^LEAK  4.00 MiB a step`,
		`^memphase: sent \d+ spans.*\nmemphase: for the whole report: memphase report .*job.db\n\z`,
	)
	if retracted := r.messages(`withdrawn|revised`); retracted != nil {
		t.Errorf("a steady leak was %v", retracted)
	}
	if diff := cmp.Diff(verdict(t, original), verdict(t, written)); diff != "" {
		t.Errorf("the new recording has another verdict:\n%s", diff)
	}
	if digest, err := recfile.ReadDigest(r.path); digest == nil || written.Job.End.IsZero() || len(written.Sent) == 0 {
		t.Errorf("the recording has a digest of %d bytes (%v), the end %v and the marks %v", len(digest), err, written.Job.End, written.Sent)
	}
	if spans := receiver.Spans(); len(spans.Named("step")) != 40 || len(spans.Named("finding")) == 0 {
		t.Errorf("there are spans of %d steps and %d findings", len(spans.Named("step")), len(spans.Named("finding")))
	}

	response, err := http.Get(r.messages(`http://\S+/metrics`)[0])
	check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	check(t, err)
	if !bytes.Contains(metrics, []byte(`kind="leak"`)) {
		t.Errorf("the metrics lack the leak:\n%s", metrics)
	}
}

func TestLeakIsSearchedForAtOnce(t *testing.T) {
	r := newRig(t, replay.New(leakOfTensors(t)), Settings{})
	var foundAt time.Time
	r.watch = func(reports []*diagnose.Analysis) {
		if foundAt.IsZero() && reports[0].HasProblem() {
			foundAt = r.source.Now()
		}
	}
	r.trace()

	searches := r.source.Requests(replay.Search)
	first := slices.IndexFunc(searches, func(s replay.Request) bool { return s.Query.Urgent })
	if first < 0 || !searches[first].Time.Equal(foundAt) {
		t.Errorf("the leak was found at %v, and the searches are %+v", foundAt, searches)
	}
	if windows := r.source.Requests(replay.WatchHeap); len(windows) > 0 {
		t.Errorf("a flat heap was sampled: %+v", windows)
	}
}

func TestNoHoldersMeansNoSearch(t *testing.T) {
	r := newRig(t, replay.New(leakOfTensors(t)), Settings{NoHolders: true})
	r.trace()
	if searches := r.source.Requests(replay.Search); len(searches) > 0 {
		t.Errorf("the searches are %+v", searches)
	}
}

func TestFindingThatWasNeverSearchedSaysSo(t *testing.T) {
	job := jobtest.New()
	job.Loop(400, func(int) {
		job.Call("forward", 1<<20, 1)
		job.Call("update", 0, 0)
	})
	searches := newRig(t, replay.New(job.Recording()), Settings{}).trace().Processes[0].Searches
	if len(searches) != 1 || searches[0].Failure != record.EndedFirst {
		t.Errorf("the searches are %+v", searches)
	}
}

func TestProbesKeepToTheBudget(t *testing.T) {
	const length, credit, budget = 2 * time.Minute, 10 * time.Second, 0.05
	for name, c := range map[string]struct {
		overhead float64
		paused   bool
	}{"within it": {0.01, false}, "far over it": {0.25, true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, replay.New(steadyJob(length, c.overhead)), Settings{MaxOverhead: budget, Credit: credit})
			creditEnds := r.source.Now().Add(credit)
			r.trace()

			changes := r.source.Requests(replay.SetDetail)
			if !c.paused {
				if len(changes) > 0 {
					t.Errorf("the detail changed: %+v", changes)
				}
				return
			}
			if len(changes) < 3 || changes[0].Detail != record.Paused || changes[0].Time.Before(creditEnds) || changes[1].Detail != record.Full {
				t.Fatalf("the credit ends at %v, and the changes are %+v", creditEnds, changes)
			}
			spent := r.source.Cost(1).Tensors.Seconds() - c.overhead*credit.Seconds()
			if share := spent / (length - credit).Seconds(); share > budget {
				t.Errorf("the probes took %.3f of the time after the credit", share)
			}
		})
	}
}

func TestGrowingHeapIsSampledUntilItsLineIsKnown(t *testing.T) {
	// The recording has samples from these steps, of 20 ms each.
	const firstSampled, lastSampled, period = 150, 400, 1024
	job := jobtest.New()
	job.Loop(600, func(step int) {
		job.Call("load", 0, 0)
		job.Call("score", 0, 0)
		last := &job.Intervals[len(job.Intervals)-1]
		switch {
		case step == firstSampled-1:
			last.Probing.HeapPeriod = record.Move[int64](0, period)
		case step == lastSampled+1:
			last.Probing.HeapPeriod = record.Move[int64](period, 0)
		case firstSampled <= step && step <= lastSampled:
			last.Usage = []record.Usage{{Pool: record.HeapSample.OnHost(), Allocated: 1 << 20, Live: int64(step-firstSampled+1) << 20}}
			last.Changes = []record.Change{{Origin: record.Origin{Pool: record.HeapSample.OnHost(), Stack: last.Stack}, Bytes: 1 << 20, Blocks: 1}}
		}
		job.Readings = append(job.Readings, record.Reading{
			Time: last.Start, Scope: record.HostScope, Device: record.NoDevice, Lines: record.Amounts{string(record.Heap): int64(step) << 20},
		})
	})
	r := newRig(t, replay.New(job.Recording()), Settings{})
	r.trace()

	r.wantOnce(`^memphase: step \d+: leak of 1.00 MiB a step in heap, phase score`)
	stepOf := func(r replay.Request) int { return int(r.Time.Sub(job.Process.Start) / (2 * jobtest.Pause)) }
	opened, closed := r.source.Requests(replay.WatchHeap), r.source.Requests(replay.UnwatchHeap)
	if len(opened) == 0 || len(closed) == 0 || stepOf(opened[0]) > firstSampled || stepOf(closed[0]) <= firstSampled || stepOf(closed[0]) > lastSampled {
		t.Errorf("windows opened at %+v, and closed at %+v", opened, closed)
	}
}

func TestDurationEndsTracing(t *testing.T) {
	const duration = 3200 * time.Millisecond
	p := newRig(t, replay.New(steadyJob(10*time.Second, 0)), Settings{Duration: duration}).trace().Processes[0].Process
	if p.Ending != record.Detached || p.End.Sub(p.Start) != duration {
		t.Errorf("the process is %s after %v", p.Ending, p.End.Sub(p.Start))
	}
}

// A failingSource has a process that runs out of memory all the time.
type failingSource struct {
	*replay.Source
	failures chan struct{}
	// asked is set by Failures, and has the next wait outlast a failure.
	asked  bool
	drains int
}

func (s *failingSource) Failures() <-chan struct{} {
	s.asked = true
	return s.failures
}

func (s *failingSource) After(d time.Duration) <-chan time.Time {
	if s.asked {
		s.asked = false
		return nil
	}
	return s.Source.After(d)
}

func (s *failingSource) Drain() ([]record.Update, error) {
	s.drains++
	return s.Source.Drain()
}

func TestFailureIsDrainedAtOnceButOnlyOnceAPeriod(t *testing.T) {
	const periods = 4
	r := newRig(t, replay.New(steadyJob(10*time.Second, 0)), Settings{Duration: periods * drainPeriod})
	source := &failingSource{Source: r.source, failures: make(chan struct{})}
	close(source.failures)
	r.loop.source = source
	r.trace()
	if source.drains != 2*periods {
		t.Errorf("there were %d drains in %d periods", source.drains, periods)
	}
}

func TestLoopStopsToGiveWay(t *testing.T) {
	r := newRig(t, replay.New(steadyJob(time.Minute, 0)), Settings{})
	giveWay := make(chan struct{})
	close(giveWay)
	r.loop.giveWay = giveWay
	if err := r.loop.run(t.Context(), func([]record.Update) {}, r.running); !errors.Is(err, errGiveWay) || !r.running() {
		t.Errorf("the error is %v, and the source is detached: %t", err, !r.running())
	}
}

func TestJobWithNoProcessLeavesNothing(t *testing.T) {
	r := newRig(t, replay.New(new(record.Recording)), Settings{})
	_, err := r.loop.createJob(r.path, "replay")
	check(t, err)
	check(t, r.loop.finishJobs())
	if _, err := os.Stat(r.path); err == nil || r.messages(`.+`) != nil {
		t.Errorf("the recording is there: %t; the messages are %q", err == nil, r.messages(`.+`))
	}
}

// A job's second process comes after a restart of the service.
func TestNodeGoesOnWithARecording(t *testing.T) {
	path := t.TempDir()
	for id := range record.ProcessID(2) {
		t.Run("service", func(t *testing.T) {
			recording := steadyJob(8*time.Second, 0)
			p := &recording.Processes[0].Process
			p.ID, p.Rank, p.Identity = id+1, int(id), record.Identity{Job: "slurm/7", UID: os.Geteuid()}
			r := newRig(t, replay.New(recording), Settings{})
			jobs := newSorter(r.loop, r.openArchive(path), r.loop.monitor.console())
			check(t, r.loop.run(t.Context(), jobs.route, r.running))
			jobs.finishAll()
			check(t, r.loop.finishJobs())
			r.wantOnce([]string{"tracing pid 4007", "going on with pid 4007"}[id], "for the whole report")
		})
	}
	files, err := filepath.Glob(filepath.Join(path, "*.db"))
	check(t, err)
	if len(files) != 1 || len(read(t, files[0]).Processes) != 2 {
		t.Errorf("the recordings are %s", strings.Join(files, " "))
	}
}
