package phase

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"

	"github.com/memphase/memphase/record"
)

// A pattern is [FILE:]FUNCTION: globs on the end of a path, and on the plain or
// qualified name.
type pattern struct{ file, function string }

func parsePattern(text string) (pattern, error) {
	var p pattern
	colon := strings.LastIndex(text, ":")
	p.function = strings.TrimSpace(text[colon+1:])
	if colon >= 0 {
		p.file = strings.TrimPrefix(strings.TrimSpace(text[:colon]), "./")
	}

	switch {
	case p.function == "":
		return p, errors.New("it names no function")
	case colon >= 0 && p.file == "":
		return p, errors.New("nothing stands before the colon")
	case strings.Trim(p.function, "0123456789") == "":
		return p, errors.New("it ends in a line number, not a function")
	case strings.HasSuffix(p.function, ".py") || strings.Contains(p.function, "/"):
		return p, errors.New("it names a file but no function")
	case strings.ContainsAny(p.function, "()|=,") || strings.ContainsFunc(p.function, unicode.IsSpace):
		return p, fmt.Errorf("no function can be called %q", p.function)
	}
	for _, glob := range []string{p.file, p.function} {
		if _, err := path.Match(glob, ""); err != nil {
			return p, fmt.Errorf("%q has an unclosed [ or a stray \\", glob)
		}
	}
	return p, nil
}

func (p pattern) matches(f *record.Function) bool {
	return matchesEnd(p.function, f.Name, ".") && (p.file == "" || matchesEnd(p.file, f.File, "/"))
}

// matchesEnd reports whether a glob matches text, or what follows any separator in it.
func matchesEnd(glob, text, separator string) bool {
	for more := true; more; _, text, more = strings.Cut(text, separator) {
		if ok, _ := path.Match(glob, text); ok { // parsePattern has checked the glob.
			return true
		}
	}
	return false
}
