package html_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

func TestMain(m *testing.M) { browsertest.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func builtIn(*record.Job) (*phase.Rules, error) { return phase.NewRules(nil, "") }

func save(t testing.TB, write func(io.Writer) error) string {
	t.Helper()
	var page bytes.Buffer
	check(t, write(&page))
	path := filepath.Join(t.TempDir(), "report.html")
	check(t, os.WriteFile(path, page.Bytes(), 0o600))
	return path
}

func pageOf(t testing.TB, recording string) string {
	t.Helper()
	set, err := recordings.Open([]string{recording}, "")
	check(t, err)
	report, err := set.Report(builtIn, false)
	check(t, err)
	charted, size := html.Charted(report)
	charts, err := set.Charts(builtIn, report, charted, size)
	check(t, err)
	return save(t, func(w io.Writer) error { return html.Write(w, report, charts) })
}

// cluster writes a job whose rank 2 leaks 3 MiB in each step's evaluate, unless it is fixed.
func cluster(t testing.TB, ranks, steps int, fixed bool) string {
	folder := t.TempDir()
	check(t, (&clustertest.Job{Name: "8812", Nodes: 2, RanksPerNode: ranks / 2, Steps: steps, Edit: func(r *clustertest.Rank) {
		if r.Rank == 2 && !fixed {
			r.Leak = 3 << 20
		}
	}}).Write(folder))
	return folder
}

// strongest returns the name of the row of a grid whose last cell is furthest from the page's colour, in grey.
func strongest(p *browsertest.Page, grid string) string {
	return browsertest.Eval[string](p, `(grid => {
		const canvas = grid.querySelector("canvas"), names = [...grid.querySelectorAll(".names button")];
		const copy = Object.assign(document.createElement("canvas"), {width: canvas.width, height: canvas.height}).getContext("2d", {willReadFrequently: true});
		copy.drawImage(canvas, 0, 0);
		const greys = names.map((_, i) => copy.getImageData(canvas.width - 4, (i + 0.2) * canvas.height / names.length, 1, 1).data).map(([r, g, b]) => 0.2 * r + 0.7 * g + 0.1 * b);
		const usual = greys.toSorted((a, b) => a - b)[greys.length >> 1];
		return names.filter((_, i) => Math.abs(greys[i] - usual) > 100).map(name => name.title).join();
	})(document.querySelector(%q))`, grid)
}

func TestFromFindingToLine(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, cluster(t, 4, 200, false)))
	p.Want("main > :first-child .card", "LEAK", "3.00 MiB a step", "model.py:2 in evaluate", "on rank 2 alone")
	p.Want("#coverage", "exact: cuda-tensor")
	p.Want("#ledgers", "RESIDENT", "GPU 0")
	for _, theme := range []string{"light", "dark"} {
		p.Await(`document.documentElement.dataset.theme === %q`, theme)
		if phase, rank := strongest(p, "#phase-grid"), strongest(p, "#rank-grid"); phase != "evaluate" || rank != "rank 2" {
			t.Errorf("in %s and without colour, %q and %q stand out", theme, phase, rank)
		}
		p.Click("#theme")
	}

	p.Click("#rank-grid .names button")
	p.Want("#process :checked", "rank 0")
	p.Want("#flame-note", "No bytes leaked")
	p.Click("label:has([value=live])")
	p.Want("#flame-note", "24.0 GiB were live as step 200 ended")

	p.Click(`.evidence a[href="#flame"]`)
	p.Await(`Math.abs(document.getElementById("flame").getBoundingClientRect().top - innerHeight / 2) < innerHeight / 2`)
	p.Want("#process :checked", "rank 2")
	p.Want("#phase", "evaluate")
	p.Want("#flame-note", "600 MiB of cuda-tensor:0 born in evaluate leaked in steps 1 to 200")
	p.Want(`#flame-graph g:has([fill="var(--found)"]) div`, "model.py:2 in evaluate")
	p.Point(`#flame-graph [fill="var(--found)"]`, 0.5, 0.5)
	p.Want("#tip", "/app/model.py:2", "600 MiB")

	// The steps all take the same time.
	p.Want("#timeline-note", "as each step ends")
	p.Drag(".u-over", 0.2525, 0.2975)
	p.Want("#flame-note", "30.0 MiB", "steps 51 to 60")
	p.Want("#timeline-note", "in each phase")
	p.Point(".u-over", 0.75/9, 0.5)
	p.Want("#tip", "step 52, train/forward", "cuda-tensor: 26.2 GiB")

	p.Click("#reset")
	p.Want("#flame-note", "600 MiB leaked")
	p.Click("#phase-grid .names button")
	p.Want("#flame-note", "No bytes born in load")
	p.Click("#reset")
	p.Do(chromedp.SendKeys(chromedp.CSS("#search"), "(nothing"))
	p.Want("#found", "0 B under frames that match")
}

// This is examples/fault_fragments.py, on a GPU of 4 GiB.
func TestFailure(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, filepath.Join(testenv.Root(t), "test/e2e/testdata/version3.db")))
	p.Want("#plots .legend", "cuda-tensor (allocated)", "cuda-cache (reserved", "limit, 4.00 GiB", "✖ out of memory")
	p.Click(`.evidence a[href="#timeline"]`)
	p.Want("#flame-note", "at the failure in step")
	p.Click("#findings summary")
	p.Want("#findings details[open]", "AT THAT INSTANT")

	frames := func() int { return browsertest.Eval[int](p, `document.querySelectorAll("#flame-graph rect").length`) }
	folded := frames()
	if p.Click("#fold"); frames() <= folded {
		t.Errorf("%d frames with libraries folded, and %d without", folded, frames())
	}
	p.Do(chromedp.EmulateViewport(400, 700))
	p.Await(`document.documentElement.scrollWidth <= 400`)
}

func TestNamesStayText(t *testing.T) {
	const hostile = `</script><img/onerror=alert(1)/src=//example.invalid>"'{{.}}`
	job := jobtest.New()
	job.Loop(20, func(int) {
		job.Call("load", 0, 0)
		job.Call("score "+hostile, 1<<20, 1)
	})
	job.Process.Name, job.Process.Notes = hostile, []string{hostile}
	job.Process.Sources = []record.Source{{File: "/app/train.py", Line: 2, Text: hostile}}
	path := filepath.Join(t.TempDir(), "job.db")
	w, err := recfile.Create(path, record.Job{ID: "1", Name: hostile, Host: hostile})
	check(t, err)
	check(t, w.Write([]record.Update{{Process: job.Process, Intervals: job.Intervals}}, nil))
	check(t, w.Close(job.Process.End))

	p := browsertest.Open(t, pageOf(t, path))
	p.Click(`.evidence a[href="#flame"]`)
	p.Point(`#flame-graph [fill="var(--found)"]`, 0.5, 0.5)
	for _, selector := range []string{"h1", "#findings .source", "#findings .place", "#process :checked", "#search", "#flame-graph div", "#lines", "#tip", "#ledgers"} {
		p.Want(selector, hostile)
	}
	if n := browsertest.Eval[int](p, `document.querySelectorAll("img, script").length`); n != 1 {
		t.Errorf("the page has %d images and scripts", n)
	}
}

func TestLittleToShow(t *testing.T) {
	rules, err := builtIn(nil)
	check(t, err)
	empty := analysis.Analyze(&record.Recording{}, rules)
	p := browsertest.Open(t, save(t, func(w io.Writer) error { return html.Write(w, empty, nil) }))
	p.Want("#findings", "NOTHING SEEN")

	for _, steps := range []int{1, 2} {
		p.Load(pageOf(t, cluster(t, 2, steps, true)))
		p.Want("#findings", "TOO EARLY TO TELL")
		for _, control := range []string{"#zoom-in", "#later", "#zoom-out", "#earlier", "label:has([value=peak])", "label:has([value=each])"} {
			p.Click(control)
		}
		p.Want("#flame-note", "at the peak")
	}
}

func TestDiff(t *testing.T) {
	var runs []*diff.Run
	for _, fixed := range []bool{false, true} {
		set, err := recordings.Open([]string{cluster(t, 4, 30, fixed)}, "")
		check(t, err)
		run, err := set.Run(builtIn, false)
		check(t, err)
		runs = append(runs, run)
	}
	p := browsertest.Open(t, save(t, func(w io.Writer) error { return html.WriteDiff(w, diff.Compare(runs[0], runs[1]), "before and after") }))
	p.Want("main", "FIXED", "gone", "model.py:2 in evaluate", "+3.00 MiB -> 0")
	p.Point(".u-over", 0.999, 0.5)
	p.Want("#tip", "step 30", "A: 20.1 GiB", "B: 20.0 GiB")
}

func TestHasTheLicences(t *testing.T) {
	page, err := os.ReadFile(pageOf(t, cluster(t, 2, 2, true)))
	check(t, err)
	for _, holder := range []string{"Leon Sorokin", "Mike Bostock", "Apache License"} {
		if !strings.Contains(string(page), holder) {
			t.Errorf("the page does not name %s", holder)
		}
	}
}

// BenchmarkLongRun reports the size of the page of 10,000 steps by 8 ranks, and when its charts are drawn.
func BenchmarkLongRun(b *testing.B) {
	path := pageOf(b, cluster(b, 8, 10_000, false))
	info, err := os.Stat(path)
	check(b, err)
	p := browsertest.Open(b, path)
	var times []float64
	for b.Loop() {
		p.Load(path)
		times = append(times, browsertest.Eval[float64](p, `Number(document.documentElement.dataset.ready)`))
	}
	p.Want("#flame-note", "29.3 GiB leaked in steps 1 to 10,000")
	b.ReportMetric(slices.Max(times), "ms-to-draw")
	b.ReportMetric(float64(info.Size())/1e6, "MB")
}
