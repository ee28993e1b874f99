package phase

import (
	"slices"
	"time"

	"github.com/memphase/memphase/phase/internal/rules"
)

// ruleMatches is the evidence of which rules apply to a process.
type ruleMatches struct {
	matched map[*rules.Rule]bool
	// stepSets are in the order in which they were first seen.
	stepSets []*stepSet
}

// A stepSet is a set of rules whose step function has been seen.
type stepSet struct {
	set *rules.Set
	// calledBy lists the sets whose step functions have called this one's.
	calledBy []*stepSet
	// time is how long threads have spent in the step function.
	time time.Duration
}

func newRuleMatches() ruleMatches {
	return ruleMatches{matched: make(map[*rules.Rule]bool)}
}

// note records the rules that match a stack. It returns the sets that have a step
// function on the stack, outermost first.
func (m *ruleMatches) note(s *callStack) (onStack []*stepSet) {
	for _, f := range s.frames {
		if rule := f.statementRule(); rule != nil {
			m.matched[rule] = true
		}
		for _, rule := range f.matched {
			m.matched[rule] = true
			// A native step function is probed, and announces itself.
			if rule.Kind != rules.Step || s.native {
				continue
			}
			found := m.stepSet(rule.Set)
			if slices.Contains(onStack, found) {
				continue
			}
			for _, outer := range onStack {
				if !slices.Contains(found.calledBy, outer) {
					found.calledBy = append(found.calledBy, outer)
				}
			}
			onStack = append(onStack, found)
		}
	}
	return onStack
}

// stepSet returns the entry for a set, which it adds if need be.
func (m *ruleMatches) stepSet(set *rules.Set) *stepSet {
	if i := slices.IndexFunc(m.stepSets, func(s *stepSet) bool { return s.set == set }); i >= 0 {
		return m.stepSets[i]
	}
	added := &stepSet{set: set}
	m.stepSets = append(m.stepSets, added)
	return added
}

// showsFramework reports whether a match of a built-in rule shows that its framework is at work. An
// update is often another package's function, such as PyTorch's optimizer, and counts only within the framework's steps.
func (m *ruleMatches) showsFramework(rule *rules.Rule) bool {
	if rule.Kind == rules.Update && rule.Set != rules.Base() {
		return slices.ContainsFunc(m.stepSets, func(s *stepSet) bool { return s.set == rule.Set })
	}
	return rule.Kind != rules.Library
}

// stepRules returns the set of rules that marks the steps, or nil. The user's set
// comes first. If one framework drives another, the outer one counts.
func (m *ruleMatches) stepRules(user *rules.Set) *rules.Set {
	var best *stepSet
	for _, s := range m.stepSets {
		switch {
		case !m.makesSteps(s):
		case s.set == user:
			return user
		case !slices.ContainsFunc(s.calledBy, m.makesSteps) && (best == nil || s.time > best.time):
			best = s
		}
	}
	if best == nil {
		return nil
	}
	return best.set
}

// makesSteps reports whether a set has been seen to do a step's work. A set with update rules needs one to match.
func (m *ruleMatches) makesSteps(s *stepSet) bool {
	return !hasUpdates(s.set) || slices.ContainsFunc(s.set.Rules, func(r *rules.Rule) bool { return r.Kind == rules.Update && m.matched[r] })
}

func hasUpdates(set *rules.Set) bool {
	return slices.ContainsFunc(set.Rules, func(r *rules.Rule) bool { return r.Kind == rules.Update })
}
