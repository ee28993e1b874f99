package html_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/test/corpus"
)

// choices sums up all the controls, and what the flame graph is zoomed in on.
func choices(p *browsertest.Page) string {
	return browsertest.Eval[string](p, `[...document.querySelectorAll("#charts :is(select, input)")]
		.map(e => e.matches("[type=radio], [type=checkbox]") ? e.checked : e.value).concat(document.querySelectorAll("#flame-graph .fade").length).join()`)
}

func TestFollowsTheChosenRank(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, cluster(t, 8, 40, false)))
	p.Want("#rank-grid .totals", "+120 MiB")
	p.Want("#ledgers", "rank 2", "+3.00 MiB")
	p.Set("#memory", "cuda-tensor:0")
	p.Set("#phase", "train/forward")
	p.Set("#first", "11")
	p.Set("#last", "20")
	p.Click("label:has([value=peak])")
	before := choices(p)

	for _, rank := range []int{7, 0, 2} {
		p.Click(fmt.Sprintf(`#rank-grid [title="rank %d"]`, rank))
		if name, want := p.Text("#process :checked"), fmt.Sprintf("rank %d,", rank); name[:len(want)] != want {
			t.Errorf("the list calls it %q", name)
		}
		p.Want("#ledgers", fmt.Sprintf("rank %d) on", rank), fmt.Sprintf("GPU-%08x", rank))
		p.Lacks("#ledgers", fmt.Sprintf("rank %d) on", (rank+2)%8))
		p.Want("#flame-note", "born in train/forward were live at the peak: cuda-tensor:0 in step", "in train/forward")
		p.Want("#first, #last", "11\n20")
	}
	if after := choices(p); after != before {
		t.Errorf("the choices were %s, and back at that rank are %s", before, after)
	}

	// The host's memory only swings, on every rank.
	p.Click("#reset")
	p.Set("#memory", "host")
	for _, sum := range []string{"each", "total"} {
		p.Click("label:has([value=" + sum + "])")
		darkest := browsertest.Eval[float64](p, `(canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
			.reduce((least, value, i, all) => i %% 4 === 1 && all[i + 2] ? Math.min(least, value) : least, 255))(document.querySelector("#rank-grid canvas"))`)
		if darkest < 180 {
			t.Errorf("a healthy rank has a green of %v", darkest)
		}
	}
}

func TestBackReloadAndReset(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, corpus.Unpack(t, "leak-torch")))
	var history []string
	for _, act := range []func(){
		func() { p.Click(`.evidence a[href="#flame"]`) },
		func() { p.Click("label:has([value=live])") },
		func() { p.Set("#phase", "") },
		func() { p.Drag(".u-over", 0.3, 0.6) },
		func() { p.Click("#fold") },
		func() { p.Click("#search"); p.Press(kb.End, " and more") },
		func() { p.Click("#flame-graph g:nth-of-type(2) rect") },
		func() { p.Click("label:has([value=each])") },
	} {
		history = append(history, choices(p))
		address := browsertest.Eval[string](p, `location.hash`)
		act()
		p.Await(`location.hash !== %q`, address)
	}
	last, note := choices(p), p.Text("#flame-note")
	p.Click("#theme")
	p.Reload()
	p.Await(`document.documentElement.dataset.theme === "dark" && document.querySelector("#flame-graph .fade")`)
	if got := choices(p); got != last || p.Text("#flame-note") != note {
		t.Errorf("a reload has made %s of %s", got, last)
	}
	if p.Click("#reset"); choices(p) != history[0] {
		t.Errorf("Reset has left %s, and the page began with %s", choices(p), history[0])
	}
	for i, want := len(history), append(history, last); i >= 0; i-- {
		if p.Back(); choices(p) != want[i] {
			t.Errorf("Back has come to %s, and not %s", choices(p), want[i])
		}
	}

	// An address may be of another recording, or mangled.
	p.Do(chromedp.Navigate(browsertest.Eval[string](p, `location.href.split("#")[0]`) + "?#process=9&memory=x&phase=y&mode=finding&finding=length&steps=9-2&time=1e9&frame=.7"))
	p.Want("#flame-note", "were live as step 40 ended")
}

func TestSearch(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, corpus.Unpack(t, "leak-torch")))
	for _, query := range []string{"max(dim", " BS  = l", "py:41 ", "decorate_"} {
		p.Click("#reset")
		p.Click("#search")
		p.Press(query)
		p.Want("#found", "160 MiB under frames that match, 100%")
		p.Want("#lines .found", "probs = logits.softmax")
		p.Await(`document.querySelector('#flame-graph [fill="var(--found)"]')`)
	}
}

func TestKeyboard(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, corpus.Unpack(t, "fault-hooks")))
	tabTo := func(selector string) {
		t.Helper()
		for range 40 {
			if p.Press(kb.Tab); browsertest.Eval[bool](p, `document.activeElement.matches(%q)`, selector) {
				return
			}
		}
		t.Fatalf("Tab never gets to %s", selector)
	}
	tabTo(`a[href="#timeline"]`)
	p.Press(kb.Enter, kb.Tab, kb.End)
	p.Want("#tip", "step 40", "cuda-tensor: ")

	tabTo(`#phase-grid [title="train_step/backward"]`)
	p.Press(kb.Enter)
	p.Want("#phase", "train_step/backward")
	p.Press(kb.Enter)
	p.Await(`byId("phase").value === "" && document.activeElement.title === "train_step/backward"`)

	tabTo("#flame-graph")
	p.Press(kb.ArrowDown, kb.ArrowDown, kb.ArrowDown, kb.ArrowDown, kb.ArrowDown, kb.ArrowRight)
	p.Want("#tip", "gate = self.gate_proj(states)", "760 MiB")
	p.Press(kb.Enter)
	p.Await(`document.querySelector("#flame-graph [data-at] rect").getBoundingClientRect().width > 1000`)
	p.Press(kb.Escape)
	p.Await(`!document.querySelector("#flame-graph .fade") && document.activeElement.id === "flame-graph"`)
}

func TestOnAPhone(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, corpus.Unpack(t, "fault-hooks")))
	p.Do(chromedp.EmulateViewport(390, 700))
	p.Await(`document.documentElement.scrollWidth <= 390 && document.querySelector("#flame-graph svg").clientWidth < 390`)
	p.Want("#lines", "value = self.up_proj(states)")
	if narrowest := browsertest.Eval[int](p, `Math.min(...[...document.querySelectorAll("#lines td.code:not(:empty)")].map(e => e.clientWidth))`); narrowest < 300 {
		t.Errorf("a line of source is %d pixels wide", narrowest)
	}
	p.Click(`.evidence a[href="#flame"]`)
	p.Await(`document.elementFromPoint(100, 60).closest("#flame")`)
}
