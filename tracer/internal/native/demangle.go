package native

import (
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxMangled bounds what is read of a name. The tail of a longer one mostly
	// spells parameters, which are dropped anyway.
	maxMangled = 8 << 10
	// maxName bounds a name that is shown. Templates can fill pages.
	maxNameBits = 10
	maxName     = 1 << maxNameBits
	// maxConversions bounds the conversion operators to templates in one name.
	maxConversions = 6
	maxDemangling  = 5 * time.Second
)

// cloneSuffix matches what compilers append to the copies and parts of a
// function. It lists them, since other dots belong to the name, as in Go.
var cloneSuffix = regexp.MustCompile(
	`(\.(cold|localalias)(\.\d+)?|\.(isra|part|constprop|lto_priv|clone|_omp_fn|llvm|__uniq|specialized)\.\d+)+$`)

// emptyLists drops what NoEnclosingParams leaves of the parameters of a function around a lambda.
var emptyLists = strings.NewReplacer("operator()::", "operator()::", "()::", "::", "() const::", "::")

// readable turns a symbol into a qualified name, without parameters or return type.
func readable(symbol string) string {
	name, _ := splitSymbol(symbol)
	if strings.HasPrefix(name, "_") && !backtracks(name) {
		name = demangler.run(maxDemangling, name, demangled)
	}
	return shorten(name)
}

var templateParameter = regexp.MustCompile(`T[0-9L_]*_I`)

// backtracks reports whether a name may nest conversions to template
// parameters with arguments. The demangler's time doubles with each.
func backtracks(name string) bool {
	return strings.Count(name, "cv") > maxConversions &&
		len(templateParameter.FindAllStringIndex(name, maxConversions+1)) > maxConversions
}

// A watchdog gives up on work that cannot be interrupted. It starts no more
// while that goes on, so a file can cost a core, but cannot hang the tracer.
type watchdog struct{ overdue atomic.Int32 }

var demangler watchdog

// run returns the name as it is if convert takes too long.
func (w *watchdog) run(limit time.Duration, name string, convert func(string) string) string {
	if w.overdue.Load() > 0 {
		return name
	}
	done := make(chan string, 1)
	go func() { done <- convert(name) }()
	select {
	case converted := <-done:
		return converted
	case <-time.After(limit):
		w.overdue.Add(1)
		go func() {
			<-done
			w.overdue.Add(-1)
		}()
		return name
	}
}

// splitSymbol drops the version of a symbol, and splits off its clone suffixes.
func splitSymbol(symbol string) (name, suffixes string) {
	name, _, _ = strings.Cut(symbol, "@")
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		suffixes = cloneSuffix.FindString(name[dot:])
	}
	return strings.TrimSuffix(name, suffixes), suffixes
}

func demangled(symbol string) (name string) {
	defer func() {
		if recover() != nil {
			name = symbol
		}
	}()
	// Twice the length leaves it to shorten to mark the cut.
	name = demangle.Filter(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoABITags,
		demangle.MaxLength(maxNameBits+1))
	if strings.Contains(name, "()") {
		return emptyLists.Replace(name)
	}
	return name
}

// shorten also makes text valid UTF-8, which JSON and OTLP need.
func shorten(text string) string {
	const mark = "..."
	if len(text) > maxName {
		text = text[:maxName-len(mark)] + mark
	}
	return strings.ToValidUTF8(text, "?")
}
