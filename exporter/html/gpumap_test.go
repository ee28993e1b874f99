package html_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
	"github.com/memphase/memphase/test/corpus"
)

const hostileName = `</script><img/onerror=alert(1)/src=//example.invalid>`

// withMaps returns a kept recording with maps added. In that of the failure, each of 4 segments is pinned by 512 bytes.
func withMaps(t *testing.T) string {
	recording, err := recfile.Read(corpus.Unpack(t, "fault-fragments"))
	check(t, err)
	stack := &record.Stack{Frames: []record.Frame{{Function: &record.Function{File: "/app/train.py", Name: hostileName}, Line: 7}}}
	segment := func(n uint64, used, free int64) record.Segment {
		s := record.Segment{Address: n << 32}
		if used > 0 {
			s.Append(record.Block{Size: used, Requested: used, State: record.BlockAllocated, Stack: stack})
		}
		if free > 0 {
			s.Append(record.Block{Size: free, State: record.BlockFree})
		}
		return s
	}
	var updates []record.Update
	for _, h := range recording.Processes {
		u := record.Update{Process: h.Process, Intervals: h.Intervals, Readings: h.Readings, Searches: h.Searches, Snapshots: h.Snapshots}
		for _, s := range h.Snapshots {
			if s.Trigger != record.AtFailure {
				continue
			}
			failure := record.RecordedMap{GPUMap: record.GPUMap{Time: s.Time}, Trigger: record.AtFailure, Wanted: 150 << 20}
			for n := range uint64(4) {
				failure.Segments = append(failure.Segments, segment(n+1, 512, 100<<20))
			}
			low := record.GPUMap{Time: s.Time.Add(-time.Millisecond), Segments: []record.Segment{segment(1, 64<<20, 0), segment(2, 0, 20<<20)}}
			u.Maps = record.AddMaps(u.Maps, failure, record.RecordedMap{GPUMap: low, Trigger: record.AtPeak, Missing: 2 << 20})
		}
		updates = append(updates, u)
	}
	path := filepath.Join(t.TempDir(), "job.db")
	w, err := recfile.Create(path, recording.Job)
	check(t, err)
	check(t, w.Write(updates, nil))
	check(t, w.Close(recording.Job.End))
	return path
}

func TestMap(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, withMaps(t)))
	p.Want("#map", "GPU 0 at the failure, in step", "2.00 KiB allocated, 400 MiB reserved, 150 MiB wanted",
		"400 MiB is free beside blocks in use, in 4 segments. The largest free block is 100 MiB.")
	const strip = `[data-key="map split"]`
	for range 2 {
		// The block that pins the first segment shows, and differs in lightness from what is free.
		p.Await(`(copy => {
			copy.drawImage(document.querySelector(%q), 0, 0);
			return Math.abs(copy.getImageData(0, 10, 1, 1).data[1] - copy.getImageData(50, 10, 1, 1).data[1]) > 80;
		})(element("canvas").getContext("2d", {willReadFrequently: true}))`, strip)
		p.Click("#theme")
	}
	p.Point(strip, 0.5, 0.05)
	p.Want("#tip", "100 MiB free", "at 0x100000000")

	p.Do(chromedp.Focus(chromedp.CSS("#map-choice")))
	p.Press(kb.Tab, kb.Tab, kb.ArrowDown)
	p.Want("#tip", "512 B allocated", "train.py:7 in "+hostileName, "at 0x200000000")
	p.Press(kb.ArrowRight)
	p.Want("#tip", "100 MiB free", "at 0x200000000")

	p.Do(chromedp.EmulateViewport(390, 700))
	p.Await(`document.documentElement.scrollWidth <= 390 && document.querySelector(%q).width < 390 && document.activeElement.matches(%[1]q)`, strip)

	p.Set("#map-choice", "1")
	p.Reload()
	p.Want("#map-note", "GPU 0 away from the peak", "64.0 MiB allocated, 86.0 MiB reserved; the blocks were not listed at the peak of", "2.00 MiB is left out")
	p.Want("#map-strips", "Full: 64.0 MiB in 1 segment.", "Wholly free: 20.0 MiB in 1 segment.")
	p.Click(`.evidence a[href="#map"]`)
	p.Want("#map-note", "GPU 0 at the failure")
}

func TestMapShowsFreeBlocksThinnerThanAPixel(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, withMaps(t)))
	green := browsertest.Eval[float64](p, `(() => {
		const segment = unpackSegment({Blocks: Array.from({length: 2000}, (_, i) => [512, i %% 2 ? FREE : NO_LINE]).flat()});
		const {canvas} = new Strip(byId("map-strips"), {id: "thin", title: "", segments: [segment]}, 200 / segment.size, []);
		return canvas.getContext("2d").getImageData(100, 10, 1, 1).data[1];
	})()`)
	// Allocated blocks have a green of 74, and free ones of 169.
	if green < 100 || green > 145 {
		t.Errorf("a stretch that is half free has a green of %v", green)
	}
}

func TestPeakByRoleIsAsInTheText(t *testing.T) {
	path := corpus.Unpack(t, "peak-llama")
	recording, err := recfile.Read(path)
	check(t, err)
	rules, err := builtIn(nil)
	check(t, err)
	p := browsertest.Open(t, pageOf(t, path))
	p.Await(`byId("map").hidden && !byId("others")`)
	roles := 0
	for _, s := range prose.Report(analysis.Analyze(recording, rules)) {
		if s.Topic != prose.Peak {
			continue
		}
		p.Want("#findings", s.Blocks[0].Text)
		peak := s.Process.Peaks[0]
		for i, role := range peak.Roles {
			row := s.Blocks[1].Rows[i]
			p.Want("#roles .legend", row[0]+" "+row[1])
			p.Await(`(i => Math.abs(i.clientWidth / i.parentNode.clientWidth - %v) < 0.01)(document.querySelector(".shares .%s"))`, float64(role.Bytes)/float64(peak.Bytes), role.Role)
			roles++
		}
	}
	if roles < 3 {
		t.Errorf("the text has %d roles", roles)
	}
}
