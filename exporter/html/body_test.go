package html_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/record"
)

func TestAlignmentGoesByTheColumn(t *testing.T) {
	// The phase has a name that looks like a figure.
	p := diagnose.Process{Segments: []diagnose.SegmentSite{{Phase: "12", Count: 34}}, Process: record.Process{Rank: record.NoRank}}
	var page strings.Builder
	check(t, html.Write(&page, &diagnose.Report{Processes: []diagnose.Process{p}}, nil))
	for _, want := range []string{`<td>12</td>`, `<th class="figure">count</th>`, `<td class="figure">34</td>`} {
		if !strings.Contains(page.String(), want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}
