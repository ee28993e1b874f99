package html_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/google/pprof/profile"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	ranks "github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/exporter/internal/prose"
	jsonreport "github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/exporter/pprof"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/test/corpus"
)

// Between them these have every kind of finding, and figures that are sampled, summed over lines and phases, and freed before the end.
var withFindings = []string{
	"leak-torch", "fault-arenas", "fault-evaluation", "fault-fragments", "fault-groups", "fault-pinned", "fault-segments", "healthy-capped-cache",
	"healthy-recovers", "incident-checkpoint", "incident-collector", "incident-host", "paused-retry", "unexplained",
}

// views has one recording in every format.
type views struct {
	report *diagnose.Report
	charts map[record.ProcessID]*chart.Data
	text   string
	json   struct{ Findings []struct{ Bytes int64 } }
	// profile has the sums of samples by their type and a label, as in "peak_space layer=shm".
	profile  map[string]int64
	comments string
	spans    otlptest.Spans
	page     string
}

func viewsOf(t *testing.T, name string) *views {
	set, err := recordings.Open([]string{corpus.Unpack(t, name)}, "")
	check(t, err)
	v, receiver := &views{profile: make(map[string]int64)}, otlptest.Start(t, "http/protobuf")
	_, err = set.Visit(builtIn, func(_ string, part *diagnose.Analysis, _ []record.Sent) {
		exporter, err := otlp.New(otlp.Config{Endpoint: receiver.URL, Patient: true})
		check(t, err)
		exporter.Update(part, true)
		_, err = exporter.Close(t.Context())
		check(t, err)
	})
	check(t, err)
	v.spans = receiver.Spans().Named("finding")

	v.report, err = set.Report(builtIn, false)
	check(t, err)
	charted, size := html.Charted(v.report)
	v.charts, err = set.Charts(builtIn, v.report, charted, size)
	check(t, err)
	v.page = save(t, func(w io.Writer) error { return html.Write(w, v.report, v.charts) })

	var asText, asJSON, asProfile bytes.Buffer
	check(t, text.Write(&asText, v.report))
	check(t, jsonreport.Write(&asJSON, v.report))
	check(t, json.Unmarshal(asJSON.Bytes(), &v.json))
	coarse, err := set.Charts(builtIn, v.report, charted, pprof.Size)
	check(t, err)
	check(t, pprof.Write(&asProfile, v.report, coarse))
	parsed, err := profile.Parse(&asProfile)
	check(t, err)
	v.text, v.comments = strings.Join(strings.Fields(asText.String()), " "), strings.Join(parsed.Comments, "\n")
	for _, s := range parsed.Sample {
		for i, kind := range parsed.SampleType {
			v.profile[fmt.Sprint(kind.Type, " finding=", s.Label["finding"])] += s.Value[i]
			v.profile[fmt.Sprint(kind.Type, " ", s.Label["pid"], s.Label["layer"])] += s.Value[i]
		}
	}
	return v
}

func TestFiguresAgreeInEveryView(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, cluster(t, 2, 2, true)))
	kinds := make(map[diagnose.Kind]bool)
	for _, name := range withFindings {
		v := viewsOf(t, name)
		p.Load(v.page)
		t.Log(name)
		for i := range v.report.Findings {
			kinds[v.report.Findings[i].Kind] = true
			v.checkData(t, i)
		}
		// Text and page give one of the findings that are alike.
		for i, f := range ranks.New(v.report).Findings {
			v.checkText(t, f.Finding)
			v.checkPage(t, p, i, f.Finding)
		}
		v.checkLayers(t, p)
	}
	if len(kinds) < 12 {
		t.Errorf("the recordings have only the kinds %v", kinds)
	}
}

// checkData compares a finding in the formats that give it to the byte.
func (v *views) checkData(t *testing.T, i int) {
	f := &v.report.Findings[i]
	if got := v.json.Findings[i].Bytes; got != f.Bytes {
		t.Errorf("%s has %d bytes, and in JSON %d", f.Key(), f.Bytes, got)
	}
	if !slices.ContainsFunc(v.spans, func(s otlptest.Span) bool {
		a := s.Attributes
		return s.Resource["process.pid"] == int64(f.PID) && a["memphase.finding.kind"] == string(f.Kind) &&
			a["memphase.finding.bytes"] == f.Bytes && a["memphase.finding.bytes_per_step"] == f.BytesPerStep
	}) {
		t.Errorf("no span has the %d bytes of %s", f.Bytes, f.Key())
	}
	if amount := prose.Amount(f, v.report.Process(f)); !strings.Contains(v.comments, amount) {
		t.Errorf("the profile's comments lack %q:\n%s", amount, v.comments)
	}
	if f.Postmortem != nil || f.Release != nil {
		return
	}
	label := fmt.Sprintf(" finding=[%d]", i+1)
	if blamed, leaked := v.profile["blamed_space"+label], v.profile["leaked_space"+label]; blamed != f.Bytes || f.Grows() != (leaked >= f.Bytes) {
		t.Errorf("%s has %d bytes, and in the profile %d are blamed and %d leaked", f.Key(), f.Bytes, blamed, leaked)
	}
}

func (v *views) checkText(t *testing.T, f *diagnose.Finding) {
	if !strings.Contains(v.text, prose.Amount(f, v.report.Process(f))) || f.Release == nil && f.Bytes > 0 && !strings.Contains(v.text, prose.Size(f.Bytes)) {
		t.Errorf("the text lacks the figures of %s:\n%s", f.Key(), v.text)
	}
}

// checkPage follows each link of a finding, which is on the page's card of some index.
func (v *views) checkPage(t *testing.T, p *browsertest.Page, i int, f *diagnose.Finding) {
	process, size := v.report.Process(f), prose.Size(f.Bytes)
	card := fmt.Sprintf(`document.querySelectorAll(".evidence")[%d].closest(".card")`, i)
	if heading := browsertest.Eval[string](p, `%s.querySelector("h3").textContent`, card); !strings.Contains(heading, prose.Amount(f, process)) {
		t.Errorf("%s is headed %q", f.Key(), heading)
	}
	follow := func(to string) bool {
		return browsertest.Eval[bool](p, `(link => Boolean(link) && (link.click(), true))(%s.querySelector('[href="#%s"]'))`, card, to)
	}
	if !follow("timeline") {
		t.Fatalf("%s has no link", f.Key())
	}
	p.Want("#process :checked", fmt.Sprint("pid ", f.PID))

	switch {
	case f.Postmortem != nil:
		step := process.StepNumber(f.FirstStep)
		var marked, wanted string
		// A process that is killed has wanted nothing.
		if f.Bytes > 0 {
			marked, wanted = ": "+size, ", when "+size+" more"
		}
		// The chart ends just after the failure, and not with the exit.
		p.Point(".u-over", 30.0/31, 0.5)
		p.Want("#tip", "out of memory"+marked)
		if last := p.Text("#last"); last != strconv.FormatInt(step, 10) {
			t.Errorf("the link to a failure in step %d shows up to step %s", step, last)
		}
		if follow("flame") {
			p.Want("#flame-note", fmt.Sprintf("at the failure in step %s%s", humanize.Comma(step), wanted))
			p.Lacks("#flame-note", "No bytes")
		}
	case f.Release != nil:
		p.Want("#plots .legend", "cache given back")
	case !follow("flame") || !strings.HasPrefix(p.Text("#flame-note"), size+" "):
		t.Errorf("%s has %s, and its flame graph says %q", f.Key(), size, p.Text("#flame-note"))
	}

	if follow("phases") {
		p.Want("#phases-note", "The finding accounts for "+size)
		if f.Also == nil {
			p.Want("#phase-grid .totals", "+"+size)
		}
	} else if f.Grows() {
		t.Errorf("%s grows, and has no link to the grid", f.Key())
	}
}

// checkLayers sets the table of layers against the flame graph and the profile, and the host's bands against its resident line.
func (v *views) checkLayers(t *testing.T, p *browsertest.Page) {
	process := v.report.Process(&v.report.Findings[0])
	for _, l := range process.Layers {
		if l.Pool.Layer == record.CUDACache || l.Peak < 1<<10 {
			continue
		}
		// The table has what a scan found resident of two layers, and in a pause PyTorch's counters.
		exact := l.Pool.Layer != record.Heap && l.Pool.Layer != record.Mmap && process.Overhead.GapCount == 0
		for mode, want := range map[string]int64{"live": l.Live, "peak": l.Peak} {
			note := browsertest.Eval[string](p, `history.replaceState(null, "", "#process=%d&memory=%s&mode=%s"), dispatchEvent(new Event("popstate")),
				byId("flame-note").textContent`, process.ID, prose.PoolName(l.Pool), mode)
			explained := !exact && strings.Contains(note, "The table of layers has "+prose.Size(want))
			if want >= 1<<10 && !strings.HasPrefix(note, prose.Size(want)+" ") && !explained {
				t.Errorf("the table has %s of %v as %s, and the flame graph says %q", prose.Size(want), l.Pool, mode, note)
			}
		}
		if got := v.profile[fmt.Sprintf("peak_space [%d] [%s]", process.PID, l.Pool.Layer)]; exact && got != 0 && got != l.Peak {
			t.Errorf("the table has a peak of %d in %v, and the profile %d", l.Peak, l.Pool, got)
		}
	}

	c := v.charts[process.ID]
	line := slices.IndexFunc(c.Series, func(s chart.Series) bool { return s.Name == chart.Resident })
	for _, point := range slices.Concat(c.Overview, c.Detail) {
		var stacked int64
		for i, s := range c.Series {
			if !s.OnGPU && !s.IsLine() {
				stacked += point.Levels[i]
			}
		}
		if resident := point.Levels[line]; resident > 0 && stacked > resident {
			t.Fatalf("in step %d the host's bands come to %d bytes, and %d are resident", point.Step, stacked, resident)
		}
	}
}
