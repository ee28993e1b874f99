package phase

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// childStart is the outermost frame of its own that a forked child has.
var childStart = rules.Pattern{File: "multiprocessing/process.py", Function: "BaseProcess._bootstrap"}

// A functionInfo is what a function's name and file say of it, under some rules.
type functionInfo struct {
	owner owner
	// matched lists the rules that match, strongest first.
	matched []*rules.Rule
	// phaseRule is the strongest phase rule, or nil.
	phaseRule *rules.Rule
	// statementRules are the phase rules that match some of its statements at most. They are not in matched.
	statementRules []*rules.Rule
	// torchPhase is the phase of plain PyTorch that the function is.
	torchPhase      string
	isOptimizerStep bool
	// isWorkerLoop is set for the function in which a pool's worker takes tasks. It counts as a package's.
	isWorkerLoop bool
	// isTick is set for one pass of a scheduler.
	isTick         bool
	isHousekeeping bool
	startsChild    bool
	imports        bool
	inEventLoop    bool
	shell          shellState
	runsStatement  bool
}

// newFunctionInfo applies sets of rules, strongest first, to a function.
func newFunctionInfo(f *record.Function, sets []*rules.Set) *functionInfo {
	info := &functionInfo{
		owner:          ownerOf(f),
		startsChild:    childStart.Matches(f),
		isHousekeeping: isHousekeeping(f),
		imports:        strings.HasPrefix(f.File, "<frozen importlib") || initializes(f),
		inEventLoop:    strings.Contains(f.File, "/asyncio/"),
		shell:          shellStateOf(f),
		runsStatement:  runsStatement(f),
	}
	for _, set := range sets {
		for _, rule := range set.Rules {
			if rule.Matches(f) {
				info.apply(rule)
			}
		}
	}
	return info
}

func (info *functionInfo) apply(rule *rules.Rule) {
	if rule.Variable != "" {
		info.statementRules = append(info.statementRules, rule)
		return
	}
	info.matched = append(info.matched, rule)
	base := rule.Set == rules.Base()
	switch rule.Kind {
	case rules.Phase:
		if info.phaseRule == nil {
			info.phaseRule = rule
		}
		if base {
			info.torchPhase = rule.Phase
		}
	case rules.Update:
		info.isOptimizerStep = info.isOptimizerStep || base
	case rules.Tick:
		info.isTick = true
	case rules.Library:
		info.owner = library
	case rules.Worker:
		info.isWorkerLoop, info.owner = true, installedPackage
	}
}

// matches reports whether a rule of some kind in a set matches the function.
func (info *functionInfo) matches(kind rules.Kind, set *rules.Set) bool {
	return slices.ContainsFunc(info.matched, func(rule *rules.Rule) bool { return rule.Kind == kind && rule.Set == set })
}
