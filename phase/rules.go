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
	recompute = "recompute"
	compile   = "compile"
	optimizer = "optimizer"
	data      = "data"
)

// Rules say which functions are phases, and which are steps: the user's rules,
// and under them the built-in ones. They are safe for concurrent use.
type Rules struct {
	user rules.Set
	// texts holds the user's rules as messages quote them.
	texts map[*rules.Rule]string
	// functions caches a *functionInfo for each *record.Function.
	functions sync.Map
	// misses counts the functions that were not in the cache.
	misses atomic.Int64
}

// keptFunctions bounds the cache, which outlives the jobs of a node.
const keptFunctions = 1 << 16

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
		rule := rules.Rule{Kind: rules.Step, Pattern: p}
		if err := rule.Check(); err != nil {
			return nil, fmt.Errorf("--step %q: %w", step, err)
		}
		add(rule, "--step "+step)
	}

	var errs []error
	for _, file := range files {
		set, err := rules.Parse(file.Name, file.Text)
		if err != nil {
			errs = append(errs, err)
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

// describe names a set for the user.
func (r *Rules) describe(set *rules.Set) string {
	if set == &r.user {
		return byUser
	}
	return "the rules for " + set.Name
}

// userSteps lists the patterns of the user's step rules, in words. It is empty if there are none.
func (r *Rules) userSteps() string {
	var patterns []string
	for _, rule := range r.user.Rules {
		if rule.Kind == rules.Step {
			patterns = append(patterns, rule.Pattern.String())
		}
	}
	return strings.Join(patterns, " or ")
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

// infoOf returns what the rules make of a function.
func (r *Rules) infoOf(f *record.Function) *functionInfo {
	if cached, ok := r.functions.Load(f); ok {
		return cached.(*functionInfo) //nolint:forcetypeassert // Nothing else is stored.
	}
	info := newFunctionInfo(f, r.sets())
	if r.misses.Add(1)%keptFunctions == 0 {
		r.functions.Clear()
	}
	r.functions.Store(f, info)
	return info
}
