// Package cause knows the usual causes of growth by their signs. causes.yaml lists them.
package cause

import (
	_ "embed"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/memphase/memphase/record"
)

//go:embed causes.yaml
var file string

// A Cause is a known way to leak. Its texts have {} for the Subject of a [Match].
type Cause struct {
	Name, Why, Cure string
	// Whole is set for a cause of which the growth in any holder, and in the heap, is only a part.
	Whole bool
	Signs []sign
}

// A sign has nil for what it does not ask about.
type sign struct {
	Owner, Entry, Path, End, Frame *pattern
}

// A pattern matches a whole text.
type pattern struct{ *regexp.Regexp }

func (p *pattern) UnmarshalText(text []byte) (err error) {
	p.Regexp, err = regexp.Compile("^(?:" + string(text) + ")$")
	return err
}

// All returns the causes, the most specific first.
var All = sync.OnceValue(func() (causes []Cause) {
	decoder := yaml.NewDecoder(strings.NewReader(file))
	decoder.KnownFields(true)
	if err := decoder.Decode(&causes); err != nil {
		panic("causes.yaml: " + err.Error())
	}
	return causes
})

var wholeFirst = sync.OnceValue(func() []Cause {
	only := func(whole bool) []Cause {
		return slices.DeleteFunc(slices.Clone(All()), func(c Cause) bool { return c.Whole != whole })
	}
	return append(only(true), only(false)...)
})

// Named returns the cause that has a name, if there is one.
func Named(name string) (Cause, bool) {
	i := slices.IndexFunc(All(), func(c Cause) bool { return c.Name == name })
	if i < 0 {
		return Cause{}, false
	}
	return All()[i], true
}

// Seen is what is known of some growth.
type Seen struct {
	// Path leads to the memory, and Container is the index of the link that grows, or -1.
	Path      []record.Link
	Container int
	// Entries are types among the container's entries, besides those in the path.
	Entries []string
	// Frames allocate the memory.
	Frames []record.Frame
}

// A Match is a cause of which some growth has a sign.
type Match struct {
	Name string
	// Subject is the path of the object that the sign is about.
	Subject string
	// Frame is the innermost that matches the sign, or has a nil Function.
	Frame record.Frame
}

// Find returns the first cause of which some growth has a sign. A Whole cause comes first, then a sign of the holder, then one of the frames.
func Find(seen Seen) (Match, bool) {
	for _, strong := range []bool{true, false} {
		for _, c := range wholeFirst() {
			for _, s := range c.Signs {
				if asksHolder := s.Owner != nil || s.Entry != nil || s.Path != nil; (c.Whole || asksHolder) != strong {
					continue
				}
				if m, ok := s.match(&seen); ok {
					m.Name = c.Name
					return m, true
				}
			}
		}
	}
	return Match{}, false
}

func (s *sign) match(seen *Seen) (m Match, ok bool) {
	at := seen.Container
	upTo := func(link int) string { return (&record.Holder{Path: seen.Path[:link+1]}).Expression() }
	m.Subject = upTo(at)
	if s.Owner != nil {
		// If a short container holds much, there are many like it, and none of them is at fault.
		const short = 4
		owner := at - 1
		if at < 0 {
			owner = len(seen.Path) - 2
		}
		if owner < 0 || at >= 0 && seen.Path[at].Length <= short || seen.Path[owner].Own || !s.Owner.MatchString(seen.Path[owner].Type) {
			return m, false
		}
		m.Subject = upTo(owner)
	}
	if s.Entry != nil {
		inPath := slices.ContainsFunc(seen.Path[max(at, 0):], func(l record.Link) bool { return s.Entry.MatchString(l.Type) })
		if !inPath && !slices.ContainsFunc(seen.Entries, s.Entry.MatchString) {
			return m, false
		}
	}
	if s.Path != nil {
		matches := false
		for i := max(at, 0); i < len(seen.Path) && !matches; i++ {
			matches = s.Path.MatchString(upTo(i)) && (s.End == nil || s.End.MatchString(seen.Path[i].Type))
		}
		if !matches && (at < 1 || !s.Path.MatchString(upTo(at-1))) {
			return m, false
		}
	}
	if s.Frame != nil {
		i := slices.IndexFunc(seen.Frames, func(f record.Frame) bool { return s.Frame.MatchString(textOf(f.Function)) })
		if i < 0 {
			return m, false
		}
		m.Frame = seen.Frames[i]
	}
	return m, true
}

func textOf(f *record.Function) string {
	if f.Kind == record.PythonCode {
		return f.File + ":" + f.Name
	}
	return f.Name
}
