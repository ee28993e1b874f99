package rules

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/memphase/memphase/record"
)

// A Pattern is [FILE:]FUNCTION: globs on the end of a path, and on the plain or
// qualified name. "assigning VARIABLE" may follow, which narrows it to the statements
// of the function that set such a variable.
type Pattern struct{ File, Function, Variable string }

const assigning = "assigning"

// ParsePattern returns an error that says what is wrong, but not where.
func ParsePattern(text string) (Pattern, error) {
	// The colons of a C++ or Rust name come in pairs.
	colon := strings.LastIndex(strings.ReplaceAll(text, "::", "__"), ":")
	p := Pattern{Function: strings.TrimSpace(text[colon+1:])}
	if words := strings.Fields(p.Function); len(words) > 1 && words[1] == assigning {
		if len(words) != 3 || !variableGlob.MatchString(words[2]) {
			return p, errors.New(`"assigning" takes the plain name of one local variable, or a glob`)
		}
		p.Function, p.Variable = words[0], words[2]
	}
	if colon >= 0 {
		p.File = strings.TrimPrefix(strings.TrimSpace(text[:colon]), "./")
	}

	switch {
	case strings.ContainsFunc(p.File+p.Function, unicode.IsControl):
		return p, errors.New("it has a control character")
	case p.Function == "":
		return p, errors.New("it names no function")
	case colon >= 0 && p.File == "":
		return p, errors.New("nothing stands before the colon")
	case strings.Trim(p.Function, "0123456789") == "":
		return p, errors.New("it ends in a line number, not a function")
	case strings.Contains(p.Function, ".py::"):
		return p, errors.New("one colon, not two, parts the file from the function")
	case strings.HasSuffix(p.Function, ".py") || strings.Contains(p.Function, "/"):
		return p, errors.New("it names a file but no function")
	case strings.ContainsAny(p.Function, "()|=,;\"'") || strings.ContainsFunc(p.Function, unicode.IsSpace):
		return p, fmt.Errorf("no function can be called %q", p.Function)
	}
	return p, errors.Join(checkGlob(p.File), checkGlob(p.Function), checkGlob(p.Variable))
}

var variableGlob = regexp.MustCompile(`^[\pL\pN_*?[\]^-]+$`)

func checkGlob(glob string) error {
	if _, err := path.Match(glob, ""); err != nil {
		return fmt.Errorf("%q has an unclosed [ or a stray \\", glob)
	}
	return nil
}

func (p Pattern) String() string {
	text := p.Function
	if p.File != "" {
		text = p.File + ":" + text
	}
	if p.Variable != "" {
		text += " " + assigning + " " + p.Variable
	}
	return text
}

// MatchesStatement reports whether a frame, whose function the pattern names, is in a statement that it names.
func (p Pattern) MatchesStatement(f record.Frame) bool {
	for variable := range f.Assigns() {
		if ok, _ := path.Match(p.Variable, variable); ok { // ParsePattern has checked the glob.
			return true
		}
	}
	return false
}

// Matches reports whether the pattern names a function.
func (p Pattern) Matches(f *record.Function) bool {
	switch {
	case f.Kind == record.NativeCode:
		return p.MatchesNative(f.Name) && (p.MatchesFile(f.File) || p.MatchesFile(f.Module))
	case f.Kind != record.PythonCode:
		return false
	case f.Unqualified:
		// A pattern for any method of a class would match every function.
		name := p.Function[strings.LastIndex(p.Function, ".")+1:]
		return (name != "*" || name == p.Function) && matchesEnd(name, f.Name, ".") && p.MatchesFile(f.File)
	default:
		return matchesEnd(p.Function, f.Name, ".") && p.MatchesFile(f.File)
	}
}

// MatchesNative is Matches for the name alone of a native function.
func (p Pattern) MatchesNative(name string) bool {
	return matchesEnd(p.Function, name, "::")
}

// MatchesFile is Matches for the path alone. A FILE that ends in a slash is all that is under a folder.
func (p Pattern) MatchesFile(file string) bool {
	if folder, ok := strings.CutSuffix(p.File, "/"); ok {
		for dir := path.Dir(file); dir != path.Dir(dir); dir = path.Dir(dir) {
			if matchesEnd(folder, dir, "/") {
				return true
			}
		}
		return false
	}
	return p.File == "" || matchesEnd(p.File, file, "/")
}

// matchesEnd reports whether a glob matches text, or what follows any separator in it.
func matchesEnd(glob, text, separator string) bool {
	for more := true; more; _, text, more = strings.Cut(text, separator) {
		if ok, _ := path.Match(glob, text); ok { // ParsePattern has checked the glob.
			return true
		}
	}
	return false
}
