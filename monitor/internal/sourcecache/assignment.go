package sourcecache

import (
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A tensor that is born in a pause and fits in the cache can leave the tracer no clue to its line, or a false one, as a copy of
// a model does. But if only one line of the job's loop sets the variable that holds it, then that line is likely to have made it.

var (
	attributeLink = regexp.MustCompile(`^\.[\pL_][\pL\pN_]*$`)
	nameLink      = regexp.MustCompile(`^\.?[\pL_][\pL\pN_]*$`)
	definition    = regexp.MustCompile(`^(?:async\s+)?def\s+([\pL_][\pL\pN_]*)`)
	// makesNone matches a value with no call, an empty container, or another tensor detached. Other lines make the tensors of those.
	makesNone = regexp.MustCompile(`^(?:[^(]*|[\pL\pN_]+\(\)|[^(]*\.detach\(\)|(?:collections\.)?(?:deque|defaultdict|OrderedDict)\(.*)$`)
)

const topLevel = "<module>"

// InferLines gives inferred stacks to the GPU tensors of some searches that have a holder and no stack, and setters to new holders.
func (c *Cache) InferLines(searches []record.Search) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, search := range searches {
		if c.firstPaths == nil && search.Failure == "" {
			c.firstPaths = pathsIn(&search)
		}
		for i := range search.Holdings {
			h := &search.Holdings[i]
			if h.Pool.Layer != record.CUDATensor || h.Kind != record.ByReference || h.Role != record.OtherRole && h.Role != record.Parameter {
				continue
			}
			if v, ok := c.newVariableOf(&h.Holder); !c.inferShare(h) && ok {
				h.Setter = c.stackThatSets(v)
			}
		}
	}
}

// inferShare gives the share with no stack the line that sets the attribute which is the tensor itself, and reports whether it has.
func (c *Cache) inferShare(h *record.Holding) bool {
	unseen := slices.IndexFunc(h.Shares, func(s record.Share) bool { return s.Stack == nil })
	if unseen < 0 || h.Role != record.OtherRole || len(h.Path) < 2 || !attributeLink.MatchString(h.Path[len(h.Path)-1].Text) {
		return false
	}
	h.Shares[unseen].Stack = c.stackThatSets(variable{name: h.Path[len(h.Path)-1].Text})
	return h.Shares[unseen].Stack != nil
}

// A path is the start of a holder's expression.
type path struct{ scope, expression string }

func pathsIn(search *record.Search) map[path]bool {
	paths := make(map[path]bool)
	for _, h := range search.Holdings {
		p := path{scope: h.Scope}
		paths[p] = true
		for _, link := range h.Path {
			p.expression += link.Text
			paths[p] = true
		}
	}
	return paths
}

// A variable is an attribute, whose name has its dot, or a name in some scope.
type variable struct {
	name, scope string
	// isNew is set if it came to hold tensors after the first search, so that its line has run, though no stack may show that.
	isNew bool
}

// mayBeSetIn reports whether a function with some plain name can have given the variable its tensors.
func (v variable) mayBeSetIn(function string) bool {
	// The object that has a new attribute was there at the first search.
	if v.isNew && function == "__init__" {
		return false
	}
	return v.scope == "" || v.scope == record.LocalOf(function) || strings.HasSuffix(v.scope, "."+function)
}

// newVariableOf returns the first link on a holder's path that the first search has not met, if that link is a name.
func (c *Cache) newVariableOf(h *record.Holder) (v variable, ok bool) {
	p := path{scope: h.Scope}
	// The locals of a call that was not running then may come and go in every step.
	if h.Scope != "" && !c.firstPaths[p] {
		return v, false
	}
	for i, link := range h.Path {
		if p.expression += link.Text; c.firstPaths[p] {
			continue
		}
		if v = (variable{name: link.Text, isNew: true}); i == 0 {
			v.scope = h.Scope
		}
		return v, nameLink.MatchString(link.Text)
	}
	return v, false
}

// stackThatSets returns nil unless one line sets a variable, and the stacks show one way to that line.
func (c *Cache) stackThatSets(v variable) *record.Stack {
	known, tried := c.setters[v]
	if clues := len(c.texts) + len(c.stacks); !tried || known.stack == nil && known.clues != clues {
		known = setter{c.findSetter(v), clues}
		if c.setters == nil {
			c.setters = make(map[variable]setter)
		}
		c.setters[v] = known
	}
	return known.stack
}

// A setter is the stack that sets a variable. If that is nil, it is sought again once the number of files and stacks has changed.
type setter struct {
	stack *record.Stack
	clues int
}

func (c *Cache) findSetter(v variable) *record.Stack {
	// So many calls may lie between a line and a function that has been seen.
	const unseenCalls = 3
	target := regexp.QuoteMeta(v.name)
	if !attributeLink.MatchString(v.name) {
		target = `(?:^|[:;])\s*` + target
	}
	sets := regexp.MustCompile(target + `\s*(?::[^=]*)?=\s*([^=\s].*)`)
	var makesTensors bool
	at, ok := c.onlyLine(v.name, func(code string, function func() string) bool {
		value := sets.FindStringSubmatch(code)
		if value == nil || strings.TrimSpace(value[1]) == "None" || !v.mayBeSetIn(function()) {
			return false
		}
		// A value that goes on in the next lines ends in a bracket.
		text := strings.TrimSpace(value[1])
		makesTensors = !makesNone.MatchString(text) || strings.ContainsAny(text[len(text)-1:], "[{")
		return true
	})
	var frames []record.Frame
	switch {
	case ok && v.isNew && makesTensors:
		frames = c.framesOutFrom(at, unseenCalls)
	case ok && !v.isNew && at.Function.Name != topLevel:
		frames = c.framesOutFrom(at, 0)
	}
	if frames == nil {
		return nil
	}
	return (&record.Stack{Frames: frames}).AsInferred()
}

// onlyLine returns the one line of the job's code that has a word and passes a test. The test gets
// the line without its comment, and a way to learn the name of the function that the line is in.
func (c *Cache) onlyLine(word string, test func(code string, function func() string) bool) (at record.Frame, ok bool) {
	for file, text := range c.texts {
		if !strings.Contains(text.Value(), word) {
			continue
		}
		lines := strings.Split(text.Value(), "\n")
		for i, line := range lines {
			function := func() string { return functionAround(lines[:i+1]) }
			if code, _, _ := strings.Cut(line, "#"); !strings.Contains(code, word) || !test(code, function) {
				continue
			}
			if ok {
				return at, false
			}
			at, ok = record.Frame{Function: &record.Function{File: file, Name: function()}, Line: i + 1}, true
		}
	}
	return at, ok
}

// framesOutFrom returns the stack of a line, or nil. Up to some calls on the way may be known only as the one line that makes them.
func (c *Cache) framesOutFrom(at record.Frame, unseenCalls int) []record.Frame {
	call := regexp.MustCompile(`\b` + regexp.QuoteMeta(at.Function.Name) + `\(`)
	switch function, callers, agree := c.callersOf(at.Function, call); {
	case !agree:
		return nil
	case callers != nil:
		return slices.Concat([]record.Frame{{Function: function, Line: at.Line, Position: positionOf(at.Line, function, c.texts[function.File].Value())}}, callers)
	case unseenCalls == 0:
		return nil
	}
	caller, ok := c.onlyLine(at.Function.Name, func(code string, _ func() string) bool {
		return call.MatchString(code) && !definition.MatchString(strings.TrimSpace(code))
	})
	if !ok {
		return nil
	}
	if callers := c.framesOutFrom(caller, unseenCalls-1); callers != nil {
		return slices.Insert(callers, 0, at)
	}
	return nil
}

// positionOf returns a position that is in, before or after each of a function's loops as a line is. A phase depends on that.
func positionOf(line int, function *record.Function, text string) (position int) {
	lines := strings.Split(text, "\n")
	for _, loop := range function.Loops {
		if loop.Line < 1 || loop.Line > line {
			continue
		}
		leaves := func(body string) bool {
			code := strings.TrimSpace(body)
			return code != "" && !strings.ContainsAny(code[:1], "#)]") && indentOf(body) <= indentOf(lines[loop.Line-1])
		}
		if position = max(position, loop.First); slices.ContainsFunc(lines[loop.Line:line], leaves) {
			position = max(position, loop.Last+1)
		}
	}
	return position
}

// functionAround returns the name of the function that the last of some lines is in.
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
	return topLevel
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// callersOf returns the frames outside a function, from the stacks that were in it or on a line with a call of it, and whether those
// agree in the job's own code. seen is the function as the stacks have it, if they do. With no such stack, callers is nil.
func (c *Cache) callersOf(function *record.Function, call *regexp.Regexp) (seen *record.Function, callers []record.Frame, agree bool) {
	seen, calls := function, make(map[record.Frame]bool)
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
		if first > 0 {
			seen = stack.Frames[first-1].Function
		} else {
			first = slices.IndexFunc(stack.Frames, isCaller)
		}
		switch {
		case first < 0:
		case callers == nil:
			callers = stack.Frames[first:]
		case !slices.EqualFunc(ownFrames(callers), ownFrames(stack.Frames[first:]), isSameLine):
			return nil, nil, false
		}
	}
	return seen, callers, true
}

func ownFrames(frames []record.Frame) []record.Frame {
	return slices.DeleteFunc(slices.Clone(frames), func(f record.Frame) bool { return f.Function.Kind != record.PythonCode || !phase.IsOwn(f.Function) })
}

func isSameLine(a, b record.Frame) bool {
	return a.Function.File == b.Function.File && a.Line == b.Line
}
