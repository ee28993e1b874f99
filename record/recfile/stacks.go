package recfile

import "github.com/memphase/memphase/record"

// internedTables hold each function, frame and pool once. Rows never change, and their ids
// count from 1 and skip none. A table comes after the tables that it refers to.
var internedTables = []readable{functionTable, loopTable, assignmentTable, frameTable, poolTable}

type functionRow struct {
	id int64
	record.Function
}

var functionTable = &table[functionRow]{
	name: "functions",
	columns: func(f *functionRow) []column {
		return []column{
			primaryKey(&f.id).unread(),
			integer("kind", &f.Kind).commented("0: Python; 1: native; 2: a range of NVTX or record_function; 3: a mark"),
			text("file", &f.File),
			text("name", &f.Name),
			text("module", &f.Module),
			boolean("unqualified", &f.Unqualified),
			boolean("wrapper", &f.Wrapper),
			boolean("resumable", &f.Resumable),
		}
	},
	add: func(d *decoder, f *functionRow) { push(&d.interned.functions, new(f.Function)) },
}

type loopRow struct {
	function int64
	record.Loop
}

var loopTable = &table[loopRow]{
	name: "loops",
	columns: func(l *loopRow) []column {
		return []column{
			integer("function", &l.function).references("functions"),
			integer("first", &l.First),
			integer("last", &l.Last),
			integer("line", &l.Line),
		}
	},
	add: func(d *decoder, l *loopRow) {
		if f := d.interned.function(l.function); f != nil {
			push(&f.Loops, l.Loop)
		}
	},
}

type assignmentRow struct {
	function int64
	record.Assignment
}

var assignmentTable = &table[assignmentRow]{
	name: "assignments", since: 11,
	columns: func(a *assignmentRow) []column {
		return []column{
			integer("function", &a.function).references("functions"),
			integer("first", &a.First),
			integer("last", &a.Last),
			text("variable", &a.Variable),
		}
	},
	add: func(d *decoder, a *assignmentRow) {
		if f := d.interned.function(a.function); f != nil {
			push(&f.Assignments, a.Assignment)
		}
	},
}

// A frameKey is a node in the tree of all stacks.
type frameKey struct {
	caller, function int64
	line, position   int
}

type frameRow struct {
	id int64
	frameKey
}

var frameTable = &table[frameRow]{
	name: "frames", comment: "a stack is the id of its innermost frame, 0 if it has none, NULL if unknown",
	columns: func(f *frameRow) []column {
		return []column{
			primaryKey(&f.id).unread(),
			integer("caller", &f.caller).commented("an earlier frame, or 0"),
			integer("function", &f.function).references("functions"),
			integer("line", &f.line),
			integer("position", &f.position),
		}
	},
	add: func(d *decoder, f *frameRow) { d.interned.addFrame(f.frameKey) },
}

type poolRow struct {
	id     int64
	name   string
	device int
}

var poolTable = &table[poolRow]{
	name: "pools",
	columns: func(p *poolRow) []column {
		return []column{primaryKey(&p.id).unread(), text("layer", &p.name), integer("device", &p.device).commented("or -1")}
	},
	add: func(d *decoder, p *poolRow) { push(&d.interned.pools, record.PoolNamed(p.name, p.device)) },
}

// A dictionary gives a reader the pools, functions and stacks that ids stand for.
type dictionary struct {
	// These are indexed by id, less one.
	functions []*record.Function
	frames    []frameNode
	pools     []record.Pool

	stacks  map[int64]*record.Stack
	missing *missingRow
}

type frameNode struct {
	frameKey
	// depth is the length of the stack that ends in this frame.
	depth int
}

func lookup[T any](missing *missingRow, kind string, all []T, id int64) (found T) {
	if id < 1 || id > int64(len(all)) {
		missing.note(kind, id)
		return found
	}
	return all[id-1]
}

func (d *dictionary) pool(id int64) record.Pool {
	return lookup(d.missing, "pool", d.pools, id)
}

func (d *dictionary) function(id int64) *record.Function {
	return lookup(d.missing, "function", d.functions, id)
}

func (d *dictionary) addFrame(key frameKey) {
	d.function(key.function) // This notes it if it is missing.
	node := frameNode{key, 1}
	if key.caller != 0 {
		// Only earlier frames are known yet, which rules out cycles.
		node.depth += lookup(d.missing, "frame", d.frames, key.caller).depth
	}
	d.frames = append(d.frames, node)
}

// stack returns the same address for the same id.
func (d *dictionary) stack(id int64) *record.Stack {
	if s, ok := d.stacks[id]; ok {
		return s
	}
	s := &record.Stack{Frames: make([]record.Frame, lookup(d.missing, "frame", d.frames, id).depth)}
	d.stacks[id] = s
	for i := range s.Frames {
		node := &d.frames[id-1]
		s.Frames[i] = record.Frame{Function: d.function(node.function), Line: node.line, Position: node.position}
		id = node.caller
	}
	return s
}
