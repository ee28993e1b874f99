// Package rules reads the files that say which functions are phases and steps,
// and holds the built-in ones.
package rules

import (
	"embed"
	"fmt"
	"io/fs"
	"sync"
)

// A Kind is what a rule makes of the functions that it matches.
type Kind string

// The kinds, as a file spells them.
const (
	// Phase names the time and memory of a call.
	Phase Kind = "phase"
	// Step begins a step, if the one before has done its work.
	Step Kind = "step"
	// Update is the work of a step. In a set with none, a call of a Step is.
	Update Kind = "update"
	// Tick is called by a loop that is not one of steps, such as a scheduler's.
	Tick Kind = "tick"
	// Library is plumbing, like the standard library: never a site, a loop of
	// steps or an inferred phase.
	Library Kind = "library"
	// Worker is library code whose loop is all the loop that a process has.
	Worker Kind = "worker"
)

// A Rule is one line of a file, or one flag.
type Rule struct {
	Kind Kind
	// Phase is the name that a Phase rule gives.
	Phase string
	Pattern
	// Line is zero for a flag.
	Line int
	Set  *Set
}

// String returns the rule as a file would have it.
func (r *Rule) String() string {
	if r.Kind == Phase {
		return "phase " + r.Phase + " = " + r.Pattern.String()
	}
	return string(r.Kind) + " = " + r.Pattern.String()
}

// Check refuses a pattern that the kind of rule has no use for.
func (r *Rule) Check() error {
	if r.Variable != "" && r.Kind != Phase {
		return fmt.Errorf("only a phase can be one statement, so this %s rule needs a whole function: leave out %q", r.Kind, assigning+" "+r.Variable)
	}
	return nil
}

// A Set is the rules of one file.
type Set struct {
	// Name is the framework's, or else the file's.
	Name  string
	Rules []*Rule
}

// Add appends a rule.
func (s *Set) Add(rule Rule) {
	rule.Set = s
	s.Rules = append(s.Rules, &rule)
}

//go:embed builtin/*.rules
var builtin embed.FS

const baseFile = "builtin/pytorch.rules"

// Base returns the rules of plain PyTorch and Python, which nest inside all others.
var Base = sync.OnceValue(func() *Set { return mustLoad(baseFile) })

// Frameworks returns the other built-in rules.
var Frameworks = sync.OnceValue(func() (sets []*Set) {
	names, _ := fs.Glob(builtin, "builtin/*.rules") // The pattern is valid.
	for _, name := range names {
		if name != baseFile {
			sets = append(sets, mustLoad(name))
		}
	}
	return sets
})

func mustLoad(name string) *Set {
	text, _ := builtin.ReadFile(name) // It is embedded.
	set, err := Parse(name, string(text))
	if err != nil {
		panic(err)
	}
	return set
}
