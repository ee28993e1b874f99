package prose

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Stack lists a stack, innermost first, with the lines of code that were saved.
func Stack(title string, stack *record.Stack, process *diagnose.Process) []Section {
	p := new(page)
	p.begin(Section{Topic: Detail, Process: process})
	p.title("%s", title)
	writeStack(p, stack, process)
	return p.done()
}

func writeStack(p *page, stack *record.Stack, process *diagnose.Process) {
	label := "stack"
	for _, f := range stack.Calls() {
		p.place(label, "%s in %s", f.Place(), f.Function.Name)
		writeSource(p, f, process)
		label = ""
	}
}

func writeSource(p *page, f record.Frame, process *diagnose.Process) {
	if text := process.SourceOf(f); text != "" {
		p.add(Block{Kind: Source, Text: text})
	}
}

// IsGlue reports whether a function only passes calls on, as far as a reader cares: it is torch's or
// the standard library's, a package's decorator, or the "<string>" that multiprocessing starts with.
func IsGlue(f *record.Function) bool {
	return phase.IsLibrary(f) || f.Wrapper && !phase.IsOwn(f) || f.File == "<string>"
}

// route lists the calls that lead to a frame, innermost first, without the glue.
// Of a run of frames in one installed package, it has the outermost.
func route(stack *record.Stack, to record.Frame) string {
	const most = 4
	calls := stack.Calls()
	calls = calls[1+slices.IndexFunc(calls, func(f record.Frame) bool { return f.Function != nil && to.Function != nil && f.Place() == to.Place() }):]
	calls = slices.DeleteFunc(calls, func(f record.Frame) bool {
		return IsGlue(f.Function) || to.Function != nil && f.Function.Kind != to.Function.Kind
	})
	var places []string
	for i, f := range calls {
		if phase.IsOwn(f.Function) || i == len(calls)-1 || phase.IsOwn(calls[i+1].Function) {
			places = append(places, ShortPlace(f))
		}
	}
	if places = slices.Compact(places); len(places) > most {
		places = append(places[:most-1], english.Plural(len(places)-most+1, "more call", ""))
	}
	return strings.Join(places, " < ")
}

var templateArguments = regexp.MustCompile(`(\w)<[^<>]*>`)

// ShortPlace names a line by its file's base name. It leaves out a template's arguments,
// which can fill a screen. The result may not be printable.
func ShortPlace(f record.Frame) string {
	if f.Function == nil {
		return "with no stack"
	}
	name := f.Function.Name
	for f.Function.Kind == record.NativeCode && templateArguments.MatchString(name) {
		name = templateArguments.ReplaceAllString(name, "$1")
	}
	return fmt.Sprint(path.Base(f.Place()), " in ", name)
}
