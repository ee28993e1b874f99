package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const example = "as in: phase rollout = worker.py:generate"

// Parse reads a file of rules. Its error has a line for each line that is wrong.
func Parse(name, text string) (*Set, error) {
	const maxErrors = 5
	set := &Set{Name: name}
	var errs []error
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if err := set.parseLine(line, i+1); err != nil && len(errs) < maxErrors {
			errs = append(errs, fmt.Errorf("%s:%d: %w", name, i+1, err))
		}
	}
	if errs == nil && set.Rules == nil {
		return nil, fmt.Errorf("%s has no rules: write one a line, %s", name, example)
	}
	return set, errors.Join(errs...)
}

func (s *Set) parseLine(line string, number int) error {
	line, _, _ = strings.Cut(line, "#")
	if line = strings.TrimSpace(line); line == "" {
		return nil
	}
	left, right, ok := strings.Cut(line, "=")
	words := strings.Fields(left)
	if !ok || len(words) == 0 {
		return fmt.Errorf("%.60q is no rule: write KIND = PATTERN, %s", line, example)
	}

	rule := Rule{Kind: Kind(strings.ToLower(words[0])), Phase: unquote(strings.Join(words[1:], " ")), Line: number}
	switch {
	case rule.Kind == "framework" && rule.Phase == "":
		s.Name = unquote(right)
		return nil
	case rule.Kind == Phase:
		if err := CheckPhaseName(rule.Phase); err != nil {
			return fmt.Errorf("%w: write phase NAME = PATTERN, %s", err, example)
		}
	case !slices.Contains([]Kind{Step, Update, Tick, Library, Worker}, rule.Kind):
		return fmt.Errorf("%.60q is no kind of rule: start the line with phase, step, update, tick, library or worker, %s", words[0], example)
	case rule.Phase != "":
		return fmt.Errorf("a %s rule has no name: write %[1]s = PATTERN", rule.Kind)
	}

	var err error
	if rule.Pattern, err = ParsePattern(unquote(right)); err != nil {
		return fmt.Errorf("pattern %.80q: %w: write [FILE:]FUNCTION, %s", strings.TrimSpace(right), err, example)
	}
	if err := rule.Check(); err != nil {
		return err
	}
	s.Add(rule)
	return nil
}

// CheckPhaseName refuses what cannot be a path of phases.
func CheckPhaseName(name string) error {
	if slices.Contains(strings.Split(name, "/"), "") {
		return errors.New("it lacks a name")
	}
	if strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the name %.60q has a control character", name)
	}
	return nil
}

// unquote drops the quotes that a shell would have, and those that an editor has curled.
func unquote(text string) string {
	return strings.TrimSpace(strings.Trim(strings.TrimSpace(text), `"'“”‘’`))
}
