// Package browsertest opens a page in a real Chromium, and fails the test if the
// page logs an error, throws, or asks the network for anything.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/memphase/memphase/internal/testenv"
)

// A Page is open until its test ends.
type Page struct {
	t   testing.TB
	ctx context.Context

	mu     sync.Mutex
	faults []string
}

// shared is the browser that the tests of a package have in common, if they run under [Main].
var shared struct {
	wanted bool
	ctx    context.Context
	stop   func()
}

// Main runs a package's tests with one browser, in which each has a tab. They must not be parallel.
func Main(m *testing.M) {
	shared.wanted = true
	m.Run()
	if shared.stop != nil {
		shared.stop()
	}
}

func browser(t testing.TB) context.Context {
	t.Helper()
	if shared.ctx != nil {
		return shared.ctx
	}
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.ExecPath(testenv.Chromium(t)),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(ctx)
	stop := func() { cancel(); free() }
	if err := chromedp.Do(ctx); err != nil {
		stop()
		t.Fatal(err)
	}
	if shared.wanted {
		shared.ctx, shared.stop = ctx, stop
	} else {
		t.Cleanup(stop)
	}
	return ctx
}

// Open returns once the report in a file has drawn its charts.
func Open(t testing.TB, path string) *Page {
	t.Helper()
	if testing.Short() {
		t.Skip("a browser is slow to start")
	}
	ctx, cancel := context.WithTimeout(browser(t), 3*time.Minute)
	t.Cleanup(cancel)
	p := &Page{t: t}
	p.ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(p.listen))
	t.Cleanup(cancel)
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, fault := range p.faults {
			t.Error(fault)
		}
	})
	p.Do(chromedp.EmulateViewport(1280, 900))
	p.Load(path)
	return p
}

// Load goes on to another file.
func (p *Page) Load(path string) {
	p.t.Helper()
	p.Do(chromedp.Navigate("file://" + path))
	p.Await(`document.documentElement.dataset.ready`)
}

func (p *Page) listen(event any) {
	var fault string
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		if fault = "the page threw: " + e.ExceptionDetails.Text; e.ExceptionDetails.Exception != nil {
			fault += " " + e.ExceptionDetails.Exception.Description
		}
	case *runtime.EventConsoleAPICalled:
		fault = fmt.Sprintf("the page called console.%s", e.Type)
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" || e.Entry.Level == "warning" {
			fault = "the browser logged: " + e.Entry.Text
		}
	case *network.EventRequestWillBeSent:
		if e.Type != network.ResourceTypeDocument && !strings.HasPrefix(e.Request.URL, "data:") {
			fault = "the page asked for " + e.Request.URL
		}
	}
	if fault != "" {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = append(p.faults, fault)
	}
}

// Do ends the test if an action fails.
func (p *Page) Do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, actions...); err != nil {
		p.t.Fatal(err)
	}
}

// Eval returns the value of an expression.
func Eval[T any](p *Page, format string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	if err != nil {
		p.t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
	}
	return value
}

// Await waits for an expression to be true.
func (p *Page) Await(format string, args ...any) {
	p.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !Eval[bool](p, "Boolean("+format+")", args...); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("never true: "+format, args...)
		}
	}
}

// Text returns what the elements that match a selector show, or for a control its value.
func (p *Page) Text(selector string) string {
	p.t.Helper()
	return Eval[string](p, `[...document.querySelectorAll(%q)].map(e => e.matches("input, select") ? e.value : e.innerText ?? e.textContent).join("\n")`, selector)
}

// Want waits until Text has each of some parts.
func (p *Page) Want(selector string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		for deadline := time.Now().Add(10 * time.Second); !strings.Contains(p.Text(selector), part); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				p.t.Fatalf("%s has no %q in:\n%.2000s", selector, part, p.Text(selector))
			}
		}
	}
}

// Point scrolls to an element, and moves the mouse to some shares of its width and height.
func (p *Page) Point(selector string, across, down float64) (x, y float64) {
	p.t.Helper()
	Eval[bool](p, `document.querySelector(%q).scrollIntoView({block: "center"}), window.settled = false, requestAnimationFrame(() => requestAnimationFrame(() => settled = true)), true`, selector)
	p.Await("settled")
	box := Eval[[4]float64](p, `(b => [b.left, b.top, b.width, b.height])(document.querySelector(%q).getBoundingClientRect())`, selector)
	x, y = box[0]+across*box[2], box[1]+down*box[3]
	p.Do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y))
	return x, y
}

// Click clicks on the middle of an element, with the mouse.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.Do(chromedp.MouseClickXY(p.Point(selector, 0.5, 0.5)))
}

// Drag drags across a part of an element's width.
func (p *Page) Drag(selector string, from, to float64) {
	p.t.Helper()
	end, _ := p.Point(selector, to, 0.5)
	start, y := p.Point(selector, from, 0.5)
	p.Do(chromedp.MouseEvent(input.DispatchMouseEventTypeMousePressed, start, y, chromedp.ButtonLeft, chromedp.ClickCount(1)),
		chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, (start+end)/2, y, chromedp.ButtonLeft),
		chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, end, y, chromedp.ButtonLeft),
		chromedp.MouseEvent(input.DispatchMouseEventTypeMouseReleased, end, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
}

// Press sends keys to whatever has the focus. Package kb names those that are no characters.
func (p *Page) Press(keys ...string) {
	p.t.Helper()
	p.Do(chromedp.KeyEvent(strings.Join(keys, "")))
}

// Set gives a list or a field a value, as a user's choice would.
func (p *Page) Set(selector, value string) {
	p.t.Helper()
	if !Eval[bool](p, `(e => (e.value = %q, e.value === %[1]q && e.dispatchEvent(new Event("change", {bubbles: true}))))(document.querySelector(%q))`, value, selector) {
		p.t.Fatalf("%s cannot be set to %q", selector, value)
	}
}

// Reload returns once the charts are drawn again.
func (p *Page) Reload() {
	p.t.Helper()
	p.Do(chromedp.Reload())
	p.Await(`document.documentElement.dataset.ready`)
}

// Back goes to the entry before in the page's own history.
func (p *Page) Back() {
	p.t.Helper()
	Eval[bool](p, `window.wentBack = false, addEventListener("popstate", () => wentBack = true, {once: true}), history.back(), true`)
	p.Await("wentBack")
}

// Lacks fails the test if Text has any of some parts now.
func (p *Page) Lacks(selector string, parts ...string) {
	p.t.Helper()
	text := p.Text(selector)
	for _, part := range parts {
		if strings.Contains(text, part) {
			p.t.Errorf("%s has %q in:\n%.2000s", selector, part, text)
		}
	}
}
