package holders

import (
	"cmp"
	"hash/crc32"
	"strings"

	"github.com/memphase/memphase/tracer/internal/objects"
)

// A root is where paths start.
type root struct {
	kind rootKind
	// name is that of a module, a function or a type.
	name string
	// A stray is recorded by its class and its function, if any, since its name may have data in it.
	class    *objects.Type
	function string
	cycle    []string
	// own is set for the user's code.
	own bool
	// notebook is set for the globals in which IPython runs cells.
	notebook bool
}

type rootKind uint8

const (
	globals rootKind = iota
	call
	// A stray is alive, though no variable leads to it.
	stray
	cycle
	// A failedCall is a frame in the traceback of the lastError that a notebook or a prompt has shown.
	failedCall
	lastError
)

// An outer frame lasts longer than an inner one, and the user's names say more than a library's.
const (
	callCost, maxCallCost    = 3, 24
	libraryCost, libraryCall = 28, 32
)

func (w *walk) seed(o objects.Object, r root, cost uint32, f flags) {
	if o.Type == nil || w.find(o.Address) != none {
		return
	}
	if len(w.roots) == 0 || r.kind != stray && r.kind != cycle || r.name != w.roots[len(w.roots)-1].name || r.kind != w.roots[len(w.roots)-1].kind {
		w.roots = append(w.roots, r)
	}
	n := node{
		address: o.Address, name: objects.Name(len(w.roots) - 1), parent: none, cost: cost, kind: o.Type.Number, flags: f | settled,
		route: mix(crc32.ChecksumIEEE([]byte(r.name)), uint64(r.kind)), via: objects.Guess,
	}
	if o.Type.Traits&objects.TorchModule != 0 {
		n.flags |= ofTorchModule
	}
	if w.guide != nil && r.kind == cycle && !w.guide.admits(&n) {
		return
	}
	if i := w.add(n); i != none {
		w.push(i)
	}
}

// A module is a root, and no path goes through one.
type module struct {
	root
	globals objects.Object
}

func (s *search) findModules(imports []objects.Import) {
	s.imported, s.ownModules = make(map[uint64]bool), map[string]bool{"__main__": true}
	for _, m := range imports {
		name := s.runtime.Heap.Text(m.Name)
		own := m.File == "" && name == "__main__" || m.File != "" && s.IsOwn(m.File)
		// multiprocessing lists the main module under a second name.
		if name == "__main__" || name == "__mp_main__" {
			name = ""
		}
		s.modules = append(s.modules, module{root{kind: globals, name: name, own: own, notebook: name == "" && s.isNotebook(m.Globals)}, m.Globals})
		s.imported[m.Module.Address], s.imported[m.Globals.Address], s.ownModules[name] = true, true, own && name != ""
	}
}

func (s *search) newVocabulary(imports []objects.Import) *objects.Vocabulary {
	var own, libraries []objects.Object
	for _, m := range s.modules {
		if m.own {
			own = append(own, m.globals)
		} else {
			libraries = append(libraries, m.globals)
		}
	}
	return s.runtime.NewVocabulary(imports, own, libraries, s.Memory/vocabularyShare)
}

// seedVariables starts from the globals of modules, the frames of every thread, and those that an error has just ended.
func (w *walk) seedVariables() {
	for _, m := range w.modules {
		switch {
		case m.own:
			w.seed(m.globals, m.root, 0, namespace)
		case w.guide == nil && (w.Thorough || m.name == ""), w.guide != nil && w.guide.leadsOn(m.globals.Address):
			w.seed(m.globals, m.root, libraryCost, namespace)
		}
	}
	for _, stack := range append(w.runtime.Stacks(), w.runtime.HandledErrors()...) {
		w.seedCalls(stack)
	}
	w.seedLastError()
}

// seedCalls takes the frames of one stack, outermost first.
func (w *walk) seedCalls(stack []objects.Call) {
	ownCost, depthCost := uint32(1), uint32(0)
	for _, c := range stack {
		file, name := w.heap.Frames.FunctionOf(c.Frame)
		r, cost := root{kind: call, name: name, own: w.IsOwn(file)}, libraryCall+depthCost
		if r.own {
			cost, depthCost = ownCost, 0
		} else {
			depthCost = min(depthCost+callCost, maxCallCost)
		}
		if r.own && !strings.HasPrefix(name, "<") {
			ownCost = min(ownCost+callCost, maxCallCost)
		}
		w.seed(c.Frame, r, cost, 0)
		// Code that came through runpy or a pickle has globals, and no module.
		if c.Globals.Type != nil && c.Globals.Type.Kind == objects.Dict && !w.imported[c.Globals.Address] {
			w.seed(c.Globals, root{kind: globals, own: r.own}, cost-1, namespace)
		}
	}
}

func (w *walk) seedStray(o objects.Object) {
	if o.Type == nil {
		return
	}
	r := root{kind: stray, class: o.Type}
	if o.Type.Kind == objects.Class {
		r.class = cmp.Or(w.heap.ClassOf(o), o.Type)
	} else if _, function := w.heap.Frames.FunctionOf(o); function != "" && o.Type.Kind != objects.Function {
		r.function = function
	}
	r.name = r.class.Name + " " + r.function
	w.seed(o, r, 0, 0)
}

func (w *walk) seedCycles(cycles []garbageCycle) {
	for _, r := range cycles {
		w.seed(w.heap.Again(r.start.Address, r.start.Type), root{kind: cycle, name: strings.Join(r.types, " "), cycle: r.types}, 0, garbage)
	}
}
