package metrics

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const (
	mib = 1 << 20
	// A rank takes this many steps of three intervals each.
	steps    = 100
	stepTime = 3 * jobtest.Pause
)

func TestMain(m *testing.M) {
	testenv.UnsetOTel()
	os.Exit(m.Run())
}

// rank returns a running process that has 8 MiB from load until update, and
// keeps leak bytes in each score. Its GPU has 1000 MiB, of which 400 are in use.
func rank(n int, leak int64) *record.History {
	job := jobtest.New()
	job.Loop(steps, func(int) {
		job.Call("load", 8*mib, 1)
		job.Call("score", leak, min(leak, 1))
		job.Call("update", -8*mib, -1)
		// What is freed was born in load.
		last := len(job.Intervals) - 1
		job.Intervals[last].Changes[0].Stack = job.Intervals[last-2].Stack
	})
	job.Intervals[0].Usage = append(job.Intervals[0].Usage,
		record.Usage{Pool: record.Pool{View: record.ResidentAnon, Device: record.NoDevice}, Live: 70 * mib},
		record.Usage{Pool: record.Pool{View: record.ResidentFile, Device: record.NoDevice}, Live: 30 * mib})
	p := &job.Process
	p.ID, p.PID, p.Rank, p.Ending = record.ProcessID(n+1), 4000+n, n, ""
	p.Identity = record.Identity{Job: "slurm-7", JobName: "sft", Role: "policy"}
	uuid := fmt.Sprint("GPU-", n)
	job.Readings = []record.Reading{
		{Time: p.End, Scope: record.GPUScope, Subject: uuid, Total: 400 * mib},
		{Time: p.End, Scope: record.DeviceScope, Subject: uuid, Device: record.NoDevice, Total: 400 * mib, Figures: record.Amounts{record.Limit: 1000 * mib}},
	}
	return &job.History
}

func report(t testing.TB, id string, processes ...*record.History) *diagnose.Analysis {
	t.Helper()
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	return analysis.AnalyzeSteps(&record.Recording{Job: record.Job{ID: id, Name: "python train.py", Host: "n17"}, Processes: processes}, rules, analysis.Steps{})
}

// leaky returns a job of two ranks, of which rank 1 leaks 3 MiB a step.
func leaky(t testing.TB) *diagnose.Analysis {
	return report(t, "leaky", rank(0, 0), rank(1, 3*mib))
}

// copies returns a job of n copies of a report's first process and its findings.
func copies(one *diagnose.Analysis, id string, n int, edit func(i int, p *diagnose.Process)) *diagnose.Analysis {
	r := diagnose.NewAnalysis(one.Job)
	r.Job.ID = id
	for i := range n {
		p := one.Processes[0]
		p.ID, p.PID, p.Identity.Job = record.ProcessID(i+1), 10_000+i, id
		edit(i, &p)
		r.Add(diagnose.AnalyzedProcess{Process: &p, Observed: one.Of(&one.Processes[0]).Observed})
		for _, f := range one.Findings {
			f.Process = p.ID
			r.Findings = append(r.Findings, f)
		}
	}
	return r
}

// A rig is an Exporter with a clock that the test moves.
type rig struct {
	*Exporter
	t        testing.TB
	clock    time.Time
	warnings []string
}

func newRig(t testing.TB, config Config) *rig {
	t.Helper()
	r := &rig{t: t, clock: time.Unix(1_800_000_000, 0)}
	config.Host, config.Version = "n17", "v1"
	config.Warn = func(err error) { r.warnings = append(r.warnings, err.Error()) }
	var err error
	r.Exporter, err = New(config)
	check(t, err)
	r.now = func() time.Time { return r.clock }
	t.Cleanup(func() { _ = r.Close(context.Background()) })
	return r
}

// after updates the exporter when some time has passed, and scrapes it.
func (r *rig) after(wait time.Duration, reports ...*diagnose.Analysis) page {
	r.t.Helper()
	r.clock = r.clock.Add(wait)
	// How long the last look took depends on the machine.
	r.usage.due = time.Time{}
	r.Update(reports, Own{})
	return r.scrape()
}

// A page is what a scrape gave, as Prometheus's own parser reads it.
type page []point

type point struct {
	labels map[string]string
	value  float64
}

func (r *rig) scrape() (p page) {
	r.t.Helper()
	response, err := http.Get("http://" + r.Address() + "/metrics")
	check(r.t, err)
	defer response.Body.Close()
	equal(r.t, "status", response.StatusCode, http.StatusOK)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(response.Body)
	check(r.t, err)
	for name, family := range families {
		for _, m := range family.GetMetric() {
			labels := map[string]string{"__name__": name}
			for _, l := range m.GetLabel() {
				labels[l.GetName()] = l.GetValue()
			}
			p = append(p, point{labels, m.GetGauge().GetValue() + m.GetCounter().GetValue()})
		}
	}
	return p
}

// find takes a metric and LABEL=VALUE pairs, parted by spaces, with ~ for "memphase_".
func (p page) find(selector string) (found page) {
	terms := strings.Fields("__name__=" + strings.ReplaceAll(selector, "~", "memphase_"))
next:
	for _, point := range p {
		for _, term := range terms {
			if name, value, _ := strings.Cut(term, "="); point.labels[name] != value {
				continue next
			}
		}
		found = append(found, point)
	}
	return found
}

func (p page) has(t testing.TB, selector string, want float64) {
	t.Helper()
	if found := p.find(selector); len(found) != 1 || math.Abs(found[0].value-want) > 1e-9*want {
		t.Errorf("%s: got %v, want one series of %v", selector, found, want)
	}
}

func (p page) lacks(t testing.TB, selector string) {
	t.Helper()
	if found := p.find(selector); len(found) > 0 {
		t.Errorf("%s: got %v, want none", selector, found)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
