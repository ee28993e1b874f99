// Package html writes a report as one page, which needs no network and can be mailed.
package html

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

//go:embed page third_party/*.js third_party/*.css third_party/LICENSES
var files embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.ParseFS(files, "page/*.html"))
})

// Charted returns the processes that are worth chart data, and the size of each that keeps the page small.
func Charted(report *diagnose.Report) ([]*diagnose.Process, chart.Size) {
	const most, points, columns, changes = 12, 200_000, 240, 400_000
	view := cluster.New(report)
	var charted []*diagnose.Process
	add := func(p *diagnose.Process) {
		if len(charted) < most && !slices.Contains(charted, p) {
			charted = append(charted, p)
		}
	}
	for _, f := range view.Findings {
		add(f.In)
	}
	for _, g := range view.Groups {
		for _, d := range g.Differences {
			add(d.Rank.Process)
		}
	}
	for _, p := range prose.Major(report) {
		add(p)
	}
	n := max(len(charted), 4)
	return charted, chart.Size{Points: points / n, Columns: columns, Changes: changes / n}
}

// Write writes a report, with charts for the processes that have chart data.
func Write(w io.Writer, report *diagnose.Report, charts map[record.ProcessID]*chart.Data) error {
	data := newReportData(report, charts)
	job := report.Job
	about := []string{job.Host}
	if hosts := hostsOf(report); len(hosts) > 1 {
		about[0] = fmt.Sprint(len(hosts), " hosts")
	}
	if !job.Start.IsZero() {
		about = append(about, job.Start.UTC().Format(time.DateOnly+" 15:04 UTC"))
	}
	body := newReportBody(report, charts)
	return write(w, "report.html", job.Name, strings.Join(about, " · "), body, data,
		"third_party/d3-selection.min.js", "third_party/d3-flamegraph.min.js",
		"page/process.js", "page/choices.js", "page/timeline.js", "page/grid.js", "page/weigh.js", "page/flame.js", "page/gpumap.js", "page/report.js")
}

// WriteDiff writes a comparison of two runs. about names them.
func WriteDiff(w io.Writer, d *diff.Diff, about string) error {
	body, data := newDiffBody(d)
	return write(w, "diff.html", "Two runs compared", about, body, data, "page/diff.js")
}

func hostsOf(report *diagnose.Report) map[string]bool {
	hosts := make(map[string]bool)
	for _, p := range report.Processes {
		hosts[p.Host] = true
	}
	return hosts
}

// write lets the page run its own script and no other, and load nothing.
func write(w io.Writer, name, title, about string, body, data any, scripts ...string) error {
	packed, err := pack(data)
	if err != nil {
		return err
	}
	script := concat(slices.Concat([]string{"third_party/uPlot.iife.min.js", "page/common.js"}, scripts)...)
	hash := sha256.Sum256([]byte(script))
	return templates().ExecuteTemplate(w, name, map[string]any{
		"Title": printable.String(title), "About": printable.String(about), "Body": body, "Licenses": concat("third_party/LICENSES"),
		"Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'",
		// These three are ours. Nothing from the job is in them but as base64.
		"Style": template.CSS(concat("third_party/uPlot.min.css", "page/page.css")), "Script": template.JS(script), "Data": template.HTML(packed),
	})
}

func concat(names ...string) string {
	var all strings.Builder
	for _, name := range names {
		data, err := files.ReadFile(name)
		if err != nil {
			panic(err)
		}
		all.Write(append(data, '\n'))
	}
	return all.String()
}

// pack returns JSON under gzip and base64.
func pack(data any) (string, error) {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	err := errors.Join(json.NewEncoder(packer).Encode(data), packer.Close())
	return base64.StdEncoding.EncodeToString(out.Bytes()), err
}
