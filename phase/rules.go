// Package phase finds the steps and phases of a job in its stacks.
package phase

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// The phases of the built-in rules that inference knows the meaning of.
const (
	train     = "train"
	forward   = "forward"
	backward  = "backward"
	optimizer = "optimizer"
	data      = "data"
)

// childStart is the outermost frame of its own that a forked child has.
var childStart = rules.Pattern{File: "multiprocessing/process.py", Function: "BaseProcess._bootstrap"}

// Rules say which functions are phases, and which are steps: the user's rules,
// and under them the built-in ones. They are safe for concurrent use.
type Rules struct {
	user rules.Set
	// texts holds the user's rules as messages quote them.
	texts map[*rules.Rule]string
	// roles caches a *role for each *record.Function.
	roles sync.Map
	// misses counts the roles that were worked out.
	misses atomic.Int64
}

// keptRoles bounds the cache, which outlives the jobs of a node.
const keptRoles = 1 << 16

// NewRules parses the user's rules, strongest first: phases as NAME=PATTERN, the
// step as a PATTERN or empty, and files. A PATTERN is [FILE:]FUNCTION.
func NewRules(phases []string, step string, files ...record.RuleFile) (*Rules, error) {
	r := &Rules{texts: make(map[*rules.Rule]string)}
	add := func(rule rules.Rule, text string) {
		r.user.Add(rule)
		r.texts[r.user.Rules[len(r.user.Rules)-1]] = text
	}
	for _, text := range phases {
		name, glob, ok := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		if !ok || rules.CheckPhaseName(name) != nil {
			return nil, fmt.Errorf("--phase %q lacks a name: write NAME=[FILE:]FUNCTION, as in rollout=worker.py:generate", text)
		}
		p, err := rules.ParsePattern(glob)
		if err != nil {
			return nil, fmt.Errorf("--phase %q: %w: write NAME=[FILE:]FUNCTION, as in rollout=worker.py:generate", text, err)
		}
		add(rules.Rule{Kind: rules.Phase, Phase: name, Pattern: p}, "--phase "+text)
	}
	if step != "" {
		p, err := rules.ParsePattern(step)
		if err != nil {
			return nil, fmt.Errorf("--step %q: %w: write [FILE:]FUNCTION, as in train.py:Trainer.step", step, err)
		}
		add(rules.Rule{Kind: rules.Step, Pattern: p}, "--step "+step)
	}

	var errs []error
	for _, file := range files {
		set, err := rules.Parse(file.Name, file.Text)
		if errs = append(errs, err); err != nil {
			continue
		}
		for _, rule := range set.Rules {
			if step == "" || rule.Kind != rules.Step && rule.Kind != rules.Update {
				add(*rule, fmt.Sprintf("%v (%s:%d)", rule, file.Name, rule.Line))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return r, nil
}

// sets returns all rules, strongest first.
func (r *Rules) sets() []*rules.Set {
	return slices.Concat([]*rules.Set{&r.user}, rules.Frameworks(), []*rules.Set{rules.Base()})
}

// origin names a set for the user.
func (r *Rules) origin(set *rules.Set) string {
	if set == &r.user {
		return byUser
	}
	return "the rules for " + set.Name
}

// NativeStep returns a test for the names of the native functions whose calls the
// user takes for steps, or nil if there can be none. Each such name has word in it.
func (r *Rules) NativeStep() (match func(name string) bool, word string) {
	steps := slices.DeleteFunc(slices.Clone(r.user.Rules), func(rule *rules.Rule) bool {
		return rule.Kind != rules.Step || strings.HasSuffix(rule.File, ".py")
	})
	if len(steps) == 0 {
		return nil, ""
	}
	if name := steps[0].Function; len(steps) == 1 && !strings.Contains(name, "[") {
		word = firstWord.FindString(name[strings.LastIndex(name, ":")+1:])
	}
	return func(name string) bool {
		return slices.ContainsFunc(steps, func(rule *rules.Rule) bool { return rule.MatchesNative(name) })
	}, word
}

var firstWord = regexp.MustCompile(`\w+`)

// A role is what the rules make of a function.
type role struct {
	// matched lists the rules that match, strongest first.
	matched []*rules.Rule
	// phase is the strongest phase rule, or nil.
	phase *rules.Rule
	// torchPhase is the phase of plain PyTorch that the function is.
	torchPhase      string
	isOptimizerStep bool
	startsChild     bool
	// serves is set for a worker's loop, whose source counts as a package.
	serves               bool
	ticks                bool
	imports, inEventLoop bool
	chore                bool
	source               source
}

// is reports whether a rule of some kind in a set matches.
func (ro *role) is(kind rules.Kind, set *rules.Set) bool {
	return slices.ContainsFunc(ro.matched, func(rule *rules.Rule) bool { return rule.Kind == kind && rule.Set == set })
}

func (r *Rules) role(f *record.Function) *role {
	if cached, ok := r.roles.Load(f); ok {
		return cached.(*role) //nolint:forcetypeassert // Nothing else is stored.
	}
	ro := &role{
		source: sourceOf(f), startsChild: childStart.Matches(f), chore: isChore(f),
		imports:     strings.HasPrefix(f.File, "<frozen importlib") || initializes(f),
		inEventLoop: strings.Contains(f.File, "/asyncio/"),
	}
	for _, set := range r.sets() {
		for _, rule := range set.Rules {
			if rule.Matches(f) {
				ro.add(rule)
			}
		}
	}
	if r.misses.Add(1)%keptRoles == 0 {
		r.roles.Clear()
	}
	r.roles.Store(f, ro)
	return ro
}

func (ro *role) add(rule *rules.Rule) {
	ro.matched = append(ro.matched, rule)
	base := rule.Set == rules.Base()
	switch rule.Kind {
	case rules.Phase:
		if ro.phase == nil {
			ro.phase = rule
		}
		if base {
			ro.torchPhase = rule.Phase
		}
	case rules.Update:
		ro.isOptimizerStep = ro.isOptimizerStep || base
	case rules.Tick:
		ro.ticks = true
	case rules.Library:
		ro.source = library
	case rules.Worker:
		ro.serves, ro.source = true, installedPackage
	}
}
