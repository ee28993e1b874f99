package holders

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// A namer turns the paths of a later walk into holders.
type namer struct {
	*graph
	roots      []root
	vocabulary *objects.Vocabulary
	// tallies are the first walk's, by route.
	tallies map[uint32]*tally
	// current is set if containers are to have their present lengths, and not those of the first walk.
	current    bool
	isOwn      func(file string) bool
	ownModules map[string]bool
}

// holderOf names the path to a node. It fails if a name has changed since the walk.
func (nm *namer) holderOf(end index, role record.Role) (h record.Holder, ok bool) {
	var trail []index
	h.Kind = record.ByReference
	for i := end; i != none; i = nm.nodes[i].parent {
		n := &nm.nodes[i]
		switch {
		case n.flags&garbage != 0 && n.parent == none:
			return record.Holder{Kind: record.ByCycle, Cycle: nm.roots[n.name].cycle}, true
		case n.flags&inGraph != 0:
			h.Kind = record.ByGraph
		case n.parent != none && nm.nodes[n.parent].flags&frozen != 0:
		case n.flags&repeat == 0:
			trail = append(trail, i)
		}
	}
	slices.Reverse(trail)
	trail = nm.shorten(trail, &h, role)

	p := pathWriter{namer: nm, Holder: &h}
	p.start(trail[0])
	for _, i := range trail[1:] {
		if !p.extend(i) {
			return h, false
		}
	}
	if len(h.Path) == 0 {
		return h, false
	}
	if role == record.OptimizerState && h.Kind == record.ByReference && nm.typeOf(trail[len(trail)-1]).Traits&objects.Optimizer != 0 {
		h.Path = append(h.Path, record.Link{Text: ".state"})
	}
	return h, true
}

// shorten ends a path at the model or the optimizer, of which there are few, and not at their hundreds of tensors.
func (nm *namer) shorten(trail []index, h *record.Holder, role record.Role) []index {
	if h.Kind == record.ByGraph {
		return trail
	}
	if at := slices.IndexFunc(trail, func(i index) bool { return nm.nodes[i].via == objects.Gradient }); at >= 0 && role == record.Gradient {
		trail, h.Kind = trail[:at], record.ByGradient
	}
	var owner objects.Trait
	switch {
	case role == record.OptimizerState:
		owner = objects.Optimizer
	case role == record.Parameter || h.Kind == record.ByGradient:
		owner = objects.TorchModule
	}
	if at := slices.IndexFunc(trail, func(i index) bool { return nm.typeOf(i).Traits&owner != 0 }); at >= 0 {
		return trail[:at+1]
	}
	return trail
}

// A pathWriter writes one path, link by link.
type pathWriter struct {
	*namer
	*record.Holder
	// own is set once the path starts in the user's code.
	own bool
	// function is the one whose variable comes next, if any.
	function string
	// notebook is set if a notebook's variable comes next.
	notebook bool
}

func (p *pathWriter) start(i index) {
	r := p.roots[p.nodes[i].name]
	if r.kind == globals {
		p.vocabulary.Suggest(p.object(i))
	}
	p.own, p.notebook = r.own, r.notebook
	switch {
	case r.kind == call:
		p.function = r.name
	case r.kind == failedCall:
		p.function = r.name + ", " + record.LastTraceback
	case r.kind == lastError:
		p.Path, p.Scope = []record.Link{{Text: r.name}}, record.LastTraceback
	case r.kind == globals && r.name != "":
		p.Path = []record.Link{{Text: dotted(r.name)}}
	case r.kind == stray:
		name := strings.TrimSpace(p.vocabulary.ClassName(r.class) + " " + r.function)
		p.Path, p.Scope = []record.Link{{Text: "<" + name + ">"}}, record.NoVariable
		if p.typeOf(i).Kind == objects.Class {
			p.Path, p.Scope = []record.Link{{Text: name}}, ""
		}
		p.arrive(i)
	}
}

func (p *pathWriter) extend(i index) bool {
	n := &p.nodes[i]
	if n.flags&tooDeep != 0 {
		p.Path = append(p.Path, record.Link{Text: "..."})
		return true
	}
	if hidden(n.via) {
		p.arrive(i)
		return true
	}
	var name string
	if n.via <= objects.Entry {
		name = p.heap.Text(n.name)
	}
	if n.route != mix(p.nodes[n.parent].route, p.linkHash(n)) {
		return false
	}

	if output := outputPath(name); p.notebook && len(p.Path) == 0 && output != nil {
		p.Path = output
		p.arrive(i)
		return true
	}
	text := p.linkText(i, name)
	switch {
	case len(p.Path) > 0:
	case n.via == objects.Local && name == "self" && p.typeOf(i).Kind == objects.Plain && !strings.HasSuffix(p.function, record.LastTraceback):
		text = p.vocabulary.ClassName(p.typeOf(i))
	case n.via == objects.Local:
		text, p.Scope = p.variable(n, name), record.LocalOf(p.function)
	case p.function != "":
		text, p.Scope = strings.TrimPrefix(text, "."), "in use by "+p.function
	default:
		text = strings.TrimPrefix(text, ".")
	}
	p.Path = append(p.Path, record.Link{Text: text})
	p.arrive(i)
	return true
}

func (p *pathWriter) linkText(i index, name string) string {
	switch n := &p.nodes[i]; n.via {
	case objects.Field:
		if p.heap.IsSlot(n.name) {
			return "." + p.attribute(name)
		}
		return "." + identifier(name)
	case objects.Attribute:
		if p.nodes[n.parent].flags&registry != 0 && strings.Trim(name, "0123456789") == "" {
			return "[*]"
		}
		return "." + p.attribute(name)
	case objects.Local:
		return ".<locals>." + p.variable(n, name)
	case objects.Closure:
		return ".<closure>." + p.variable(n, name)
	case objects.Entry:
		if p.vocabulary.Has(name) {
			return `["` + name + `"]`
		}
	case objects.Position:
		return fmt.Sprintf("[%d]", n.name)
	case objects.Key:
		return ".keys()[*]"
	case objects.Guess:
		return ".<" + p.vocabulary.ClassName(p.typeOf(i)) + ">"
	case objects.Gradient:
		return ".grad"
	default:
	}
	return "[*]"
}

// arrive describes the object that the path has come to. A library's way to an
// object of the user's says nothing, so the path starts anew there.
func (p *pathWriter) arrive(i index) {
	o := p.object(i)
	if o.Type == nil {
		return
	}
	if o.Type.Kind != objects.Dict {
		p.vocabulary.Suggest(o)
	}
	if !p.own {
		if file, function := p.heap.Frames.FunctionOf(o); function != "" && o.Type.Kind != objects.Function && p.isOwn(file) {
			p.Path, p.Scope, p.function, p.own = nil, "", function, true
		} else if p.ownModules[o.Type.Module] && !o.Type.Kind.IsContainer() {
			p.Path, p.Scope, p.own = []record.Link{{Text: p.vocabulary.ClassName(o.Type)}}, "", true
		}
	}
	if len(p.Path) == 0 {
		return
	}
	n, link := &p.nodes[i], &p.Path[len(p.Path)-1]
	link.Limit = max(link.Limit, p.heap.Limit(o))
	if link.Type == "" && !o.Type.Kind.IsContainer() && o.Type.Kind != objects.Cell {
		link.Type, link.Own = p.vocabulary.ClassName(o.Type), p.ownModules[o.Type.Module]
	}
	// The first walk read its length just after the blocks were listed, and so the two agree.
	switch t := p.tallies[n.route]; {
	case t != nil && t.chain:
		link.Container, link.Length = cmp.Or(link.Container, p.vocabulary.ClassName(o.Type)+" chain"), t.entries+1
	case !o.Type.Kind.IsContainer() || n.flags&namespace != 0:
	case t != nil && !p.current:
		link.Container, link.Length = p.vocabulary.ClassName(o.Type), t.length
	default:
		link.Container, link.Length = p.vocabulary.ClassName(o.Type), p.heap.Length(o)
	}
}

// attribute returns the name of an attribute, or a * if it may be data, as setattr's can be.
func (p *pathWriter) attribute(name string) string {
	if !redact.IsIdentifier(name) || !p.vocabulary.Has(name) {
		return "*"
	}
	return name
}

// variable returns the name of a local or of a closure's variable. Generated code may have taken it from data.
func (p *pathWriter) variable(n *node, name string) string {
	if p.heap.Frames.IsWritten(p.object(n.parent)) {
		return identifier(name)
	}
	return p.attribute(name)
}

// identifier returns a name that only code can give, or a * if the compiler made it up.
func identifier(name string) string {
	if !redact.IsIdentifier(name) {
		return "*"
	}
	return name
}

func dotted(module string) string {
	parts := strings.Split(module, ".")
	for i := range parts {
		parts[i] = identifier(redact.SystemName(parts[i]))
	}
	return strings.Join(parts, ".")
}
