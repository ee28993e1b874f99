package objects

import (
	"hash/maphash"
	"strings"
	"time"

	"github.com/memphase/memphase/tracer/internal/python"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// A Vocabulary is the identifiers and string constants of the code in a process. A key, an
// attribute or a class's name that is not among them came from data. Generated code is left out,
// since namedtuple, dataclasses and their like fill their templates with whatever they are given.
//
// It starts with the code of the running frames, and reads more only to find a name: first the code
// that has been suggested, then the user's modules, the classes that have been met, and last the libraries.
type Vocabulary struct {
	// Took is the time that it has spent reading.
	Took time.Duration

	heap    *Heap
	scanner *python.StringScanner
	// texts is by hash, which takes less room than a text.
	texts map[uint64]source
	seed  maphash.Seed
	// modules has the globals of each by its name, and running the addresses of the globals whose module's body has been read.
	modules map[string]Object
	running map[uint64]bool
	// classNames has the answers of ClassName.
	classNames map[*Type]string

	// What is left to read: what has been suggested, the globals of modules, and the types from nextType on.
	suggested      []Object
	own, libraries []Object
	nextType       int
}

// A source is where a text was found.
type source uint8

const (
	// These two are in code objects.
	identifier source = 1 << iota
	literal
	// A global is the name of a module's variable, and a leftover an interned value in a module or a class.
	global
	leftover
)

// NewVocabulary takes all modules, and the globals of the user's and of the others. It reads up to limit objects.
func (r *Runtime) NewVocabulary(imports []Import, own, libraries []Object, limit int) *Vocabulary {
	h := r.Heap
	v := &Vocabulary{
		heap: h, scanner: h.python.NewStringScanner(h.Memory, limit), own: own, libraries: libraries,
		texts: make(map[uint64]source), seed: maphash.MakeSeed(), modules: make(map[string]Object), running: make(map[uint64]bool),
		classNames: make(map[*Type]string),
	}
	v.scanner.Identifier = func(text string) { v.add(text, identifier) }
	v.scanner.Literal = func(text string) { v.add(text, literal) }
	for _, m := range imports {
		v.modules[h.Text(m.Name)] = m.Globals
	}
	for _, stack := range r.Stacks() {
		v.readStack(stack)
	}
	return v
}

func (v *Vocabulary) readStack(stack []Call) {
	h := v.heap
	// The program itself may have no file, as with python -c, or an exec at the top of a script.
	isProgram := true
	for _, call := range stack {
		file, function := h.Frames.FunctionOf(call.Frame)
		isBody := function == "<module>"
		isProgram = isProgram && isBody
		if isProgram || redact.IsWritten(file) {
			v.scanner.Scan(h.Frames.CodeIn(call.Frame))
		}
		if isBody && file == h.Text(Name(h.lookUp(call.Globals.Address, "__file__"))) {
			v.running[call.Globals.Address] = true
		}
	}
}

func (v *Vocabulary) add(text string, from source) { v.texts[maphash.String(v.seed, text)] |= from }

func (v *Vocabulary) has(text string, from source) bool {
	return v.texts[maphash.String(v.seed, text)]&from != 0
}

// Suggest says where the next names are likely to be found: in the globals of a module,
// which is a dict, or in the class of any other object.
func (v *Vocabulary) Suggest(o Object) {
	if o.Type != nil && o.Type.Kind != Dict && o.Type.Kind != Class {
		o = v.heap.At(o.Type.address)
	}
	if o.Type != nil {
		// Older ones are for other paths.
		const most = 64
		v.suggested = append(v.suggested[max(0, len(v.suggested)-most):], o)
	}
}

// Has reports whether a key or attribute is a name in the code. That is an identifier, a
// constant that has the shape of a name, or a path of those, such as "layers.0.weight".
func (v *Vocabulary) Has(name string) bool {
	isKey := redact.IsKey(name)
	if !isKey && !redact.IsIdentifier(name) {
		return false
	}
	return v.readUntil(func() bool { return v.has(name, identifier) || isKey && v.hasPath(name) })
}

// readUntil reports false if all has been read in vain.
func (v *Vocabulary) readUntil(found func() bool) bool {
	start := time.Now()
	defer func() { v.Took += time.Since(start) }()
	for !found() {
		if !v.readMore() {
			return false
		}
	}
	return true
}

func (v *Vocabulary) hasPath(name string) bool {
	if v.hasText(name) {
		return true
	}
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '.' || r == '/' }) {
		// Code numbers its parts, as in f"layer{i}". A longer number is more likely an id.
		const maxIndexDigits = 2
		stem := strings.TrimRight(part, "0123456789")
		numbered := stem == "" || len(part)-len(stem) <= maxIndexDigits && v.hasText(stem)
		if !numbered && !v.hasText(part) {
			return false
		}
	}
	return true
}

func (v *Vocabulary) hasText(text string) bool {
	return v.has(text, identifier|literal|global|leftover)
}

// readMore reports whether there was more to read.
func (v *Vocabulary) readMore() bool {
	h := v.heap
	switch {
	case v.scanner.Full() || h.ctx.Err() != nil:
		return false
	case len(v.suggested) > 0:
		o := v.suggested[len(v.suggested)-1]
		v.suggested = v.suggested[:len(v.suggested)-1]
		if o.Type.Kind == Dict {
			v.readModule(o)
		} else {
			v.readObject(o, 0)
		}
	case len(v.own) > 0:
		v.readModule(v.own[0])
		v.own = v.own[1:]
	case v.nextType < len(h.types.numbered):
		v.readObject(h.At(h.types.numbered[v.nextType].address), 0)
		v.nextType++
	case len(v.libraries) > 0:
		v.readModule(v.libraries[0])
		v.libraries = v.libraries[1:]
	default:
		return false
	}
	return true
}

func (v *Vocabulary) readModule(globals Object) {
	if v.scanner.Visit(globals.Address) {
		v.readNamespace(globals.Address, true, 0)
	}
}

// readNamespace reads the dict of a module or a class. Once Python has freed the code of its body,
// the names and constants that this code left behind are known only by being interned.
func (v *Vocabulary) readNamespace(dict uint64, ofModule bool, depth int) {
	const most = 1 << 14
	h := v.heap
	h.entries(h.word(dict+dictKeys), 0, most, func(key, value uint64) {
		o := h.At(value)
		v.readObject(o, depth)
		if v.running[dict] {
			return
		}
		// An Enum puts the names of its members into its class, wherever they came from.
		if ofModule {
			v.readInterned(h.At(key), global)
		}
		if ofModule && o.Type != nil && o.Type.Kind == Tuple && h.Length(o) <= SmallDict {
			h.References(o, func(r Reference) { v.readInterned(r.Object, leftover) })
		}
		v.readInterned(o, leftover)
	})
}

func (v *Vocabulary) readInterned(o Object, from source) {
	if o.Type != nil && o.Type.Kind == String && python.IsInterned(v.heap.Memory, o.Address) && !v.scanner.Full() {
		// It counts towards the limit, under a key that does not keep the scanner from reading it in code.
		v.scanner.Visit(o.Address | 2)
		v.add(v.heap.Text(Name(o.Address)), from)
	}
}

// readObject finds the code of a function or a class, and of the functions that a decorator or descriptor wraps.
func (v *Vocabulary) readObject(o Object, depth int) {
	// A method of a nested class, under three decorators.
	const maxDepth = 10
	if o.Type == nil || depth > maxDepth {
		return
	}
	h := v.heap
	switch o.Type.Kind {
	case Class:
		if h.word(o.Address+typeFlags)&heapType != 0 && v.scanner.Visit(o.Address) {
			v.readNamespace(h.word(o.Address+typeDict), false, depth+1)
			v.readObject(h.At(h.word(o.Address+typeBase)), depth+1)
		}
	case Function, Cell, Plain:
		if o.Type.Leaf || !v.scanner.Visit(o.Address) {
			return
		}
		if o.Type.Kind == Function && h.Frames.IsWritten(o) {
			v.scanner.Scan(h.Frames.CodeIn(o))
		}
		h.References(o, func(r Reference) {
			if r.Type != nil && (r.Type.Kind == Function || r.Type.Kind == Cell) {
				v.readObject(r.Object, depth+1)
			}
		})
	default:
	}
}
