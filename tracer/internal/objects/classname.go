package objects

import (
	"slices"

	"github.com/memphase/memphase/tracer/internal/redact"
)

// ClassName returns the name of a class if the code has it, and else the name of the nearest base that the code has.
func (v *Vocabulary) ClassName(t *Type) string {
	if t.fallback == nil {
		return t.Name
	}
	name, known := v.classNames[t]
	if !known {
		name = t.Name
		if !v.hasWrittenMethod(t) && !v.hasClass(t) {
			name = v.ClassName(t.fallback)
		}
		v.classNames[t] = name
	}
	return name
}

// hasClass does not go by the values of variables, since namedtuple interns the very string that it is given.
func (v *Vocabulary) hasClass(t *Type) bool {
	sources := identifier | global
	if redact.IsKey(t.Name) {
		sources |= literal
	}
	if globals, ok := v.modules[t.Module]; ok {
		v.Suggest(globals)
	}
	return v.readUntil(func() bool { return v.has(t.Name, sources) })
}

// hasWrittenMethod reports whether a class is from a class statement with a def in it. A library that
// makes classes renames methods after them, but these are generated, or are from the library's own module.
func (v *Vocabulary) hasWrittenMethod(t *Type) bool {
	h := v.heap
	return slices.ContainsFunc(h.types.methodsOf(t), func(method uint64) bool {
		return h.Frames.isWritten(h.word(method+h.layout.inFunction().code)) && h.Text(Name(h.lookUp(h.word(method+h.layout.inFunction().globals), "__name__"))) == t.Module
	})
}
