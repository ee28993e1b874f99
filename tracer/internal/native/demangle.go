package native

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxMangled bounds what is read of a name. The tail of a longer one mostly
	// spells parameters, which are dropped anyway.
	maxMangled = 8 << 10
	// maxName bounds a name that is shown. Templates can fill pages.
	maxNameBits = 10
	maxName     = 1 << maxNameBits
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
	return shorten(demangled(name))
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
