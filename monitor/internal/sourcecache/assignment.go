package sourcecache

import (
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A tensor that is born in a pause, fits in the cache and has a size of its own leaves the tracer no clue to its line.
// But if an attribute holds it, and only one line of the job's loop sets that attribute, then that line is likely to have made it.

var (
	attributeLink = regexp.MustCompile(`^\.[\pL_][\pL\pN_]*$`)
	definition    = regexp.MustCompile(`^(?:async\s+)?def\s+([\pL_][\pL\pN_]*)`)
)

// InferLines gives inferred stacks to the GPU tensors of some searches that have a holder, and no stack.
func (c *Cache) InferLines(searches []record.Search) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, search := range searches {
		for _, h := range search.Holdings {
			unseen := slices.IndexFunc(h.Shares, func(s record.Share) bool { return s.Stack == nil })
			if unseen < 0 || h.Pool.Layer != record.CUDATensor || h.Kind != record.ByReference || h.Role != record.OtherRole || len(h.Path) < 2 {
				continue
			}
			if link := h.Path[len(h.Path)-1].Text; attributeLink.MatchString(link) {
				h.Shares[unseen].Stack = c.stackThatSets(link)
			}
		}
	}
}

// stackThatSets returns nil unless one line sets an attribute, which has its dot, and the stacks show one way to that line.
func (c *Cache) stackThatSets(attribute string) *record.Stack {
	known, tried := c.setters[attribute]
	if clues := len(c.texts) + len(c.stacks); !tried || known.stack == nil && known.clues != clues {
		known = setter{c.findSetter(attribute), clues}
		if c.setters == nil {
			c.setters = make(map[string]setter)
		}
		c.setters[attribute] = known
	}
	return known.stack
}

// A setter is the stack that sets an attribute. If that is nil, it is sought again once the number of files and stacks has changed.
type setter struct {
	stack *record.Stack
	clues int
}

func (c *Cache) findSetter(attribute string) *record.Stack {
	sets := regexp.MustCompile(regexp.QuoteMeta(attribute) + `\s*(?::[^=]*)?=\s*([^=\s].*)`)
	var found []record.Frame
	for file, text := range c.texts {
		if !strings.Contains(text.Value(), attribute) {
			continue
		}
		lines := strings.Split(text.Value(), "\n")
		for i, line := range lines {
			code, _, _ := strings.Cut(line, "#")
			if value := sets.FindStringSubmatch(code); value != nil && strings.TrimSpace(value[1]) != "None" {
				found = append(found, record.Frame{Function: &record.Function{File: file, Name: functionAround(lines[:i+1])}, Line: i + 1})
			}
		}
	}
	if len(found) != 1 || found[0].Function.Name == "" {
		return nil
	}
	callers := c.callersOf(found[0].Function)
	if callers == nil {
		return nil
	}
	marker := record.Frame{Function: &record.Function{Kind: record.Inference}}
	return &record.Stack{Frames: slices.Concat([]record.Frame{marker, found[0]}, callers)}
}

// functionAround returns the name of the function that the last of some lines is in, or "".
func functionAround(lines []string) string {
	depth := indentOf(lines[len(lines)-1])
	for _, line := range slices.Backward(lines) {
		// The parameters of a function may end on a line of their own.
		code := strings.TrimSpace(line)
		if code == "" || code[0] == '#' || code[0] == ')' || indentOf(line) >= depth {
			continue
		}
		if name := definition.FindStringSubmatch(code); name != nil {
			return name[1]
		}
		depth = indentOf(line)
	}
	return ""
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// callersOf returns the frames outside a function, from the stacks that were in it or on a line that calls it. It returns
// nil if there are none, or if they differ in the job's own code.
func (c *Cache) callersOf(function *record.Function) (callers []record.Frame) {
	call := regexp.MustCompile(`\b` + regexp.QuoteMeta(function.Name) + `\(`)
	calls := make(map[record.Frame]bool)
	isCaller := func(f record.Frame) bool {
		if _, known := calls[f]; !known {
			text, read := c.texts[f.Function.File]
			calls[f] = read && call.MatchString(lineOf(text.Value(), f.Line))
		}
		return calls[f]
	}
	isInside := func(f record.Frame) bool {
		return f.Function.File == function.File && f.Function.PlainName() == function.Name
	}
	for stack := range c.stacks {
		first := slices.IndexFunc(stack.Frames, isInside) + 1
		if first == 0 {
			first = slices.IndexFunc(stack.Frames, isCaller)
		}
		switch {
		case first < 0:
		case callers == nil:
			callers = stack.Frames[first:]
		case !slices.EqualFunc(ownFrames(callers), ownFrames(stack.Frames[first:]), isSameLine):
			return nil
		}
	}
	return callers
}

func ownFrames(frames []record.Frame) []record.Frame {
	return slices.DeleteFunc(slices.Clone(frames), func(f record.Frame) bool { return f.Function.Kind != record.PythonCode || !phase.IsOwn(f.Function) })
}

func isSameLine(a, b record.Frame) bool {
	return a.Function.File == b.Function.File && a.Line == b.Line
}
