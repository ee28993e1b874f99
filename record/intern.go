package record

import (
	"fmt"
	"maps"
	"slices"
)

// The lookups by address keep stacks and functions alive, and each process has
// its own. So they start afresh at these sizes, which come to some 40 MB.
const (
	maxHeldFrames    = 1 << 20
	maxHeldFunctions = 1 << 16
)

// An interner stores each pool, function and frame once, and knows their ids.
type interner struct {
	pools     map[Pool]int64
	functions map[string]int64
	frames    map[frameRow]int64
	// These spare the lookups by value.
	functionAt map[*Function]int64
	stackAt    map[*Stack]int64
	heldFrames int
}

// A frameRow is a node in the tree of all stacks.
type frameRow struct {
	caller, function int64
	line, position   int
}

func newInterner() *interner {
	return &interner{
		pools:      make(map[Pool]int64),
		functions:  make(map[string]int64),
		frames:     make(map[frameRow]int64),
		functionAt: make(map[*Function]int64),
		stackAt:    make(map[*Stack]int64),
	}
}

// learn takes in the ids that a recording has given already.
func (in *interner) learn(d *decoder) {
	for i, p := range d.pools {
		in.pools[p] = int64(i + 1)
	}
	ids := make(map[*Function]int64)
	for i, f := range d.functions {
		in.functions[functionKey(f)], ids[f] = int64(i+1), int64(i+1)
	}
	for i, f := range d.frames {
		in.frames[frameRow{f.caller, ids[f.Function], f.Line, f.Position}] = int64(i + 1)
	}
}

func functionKey(f *Function) string {
	key := *f
	if len(key.Loops) == 0 {
		key.Loops = nil
	}
	return fmt.Sprintf("%#v", key)
}

// savepoint returns a function that forgets all that is interned from now on.
func (in *interner) savepoint() (restore func()) {
	pools, functions, frames := len(in.pools), len(in.functions), len(in.frames)
	return func() {
		forgetAfter(in.pools, pools)
		forgetAfter(in.functions, functions)
		forgetAfter(in.functionAt, functions)
		forgetAfter(in.frames, frames)
		forgetAfter(in.stackAt, frames)
	}
}

func forgetAfter[K comparable](ids map[K]int64, last int) {
	maps.DeleteFunc(ids, func(_ K, id int64) bool { return id > int64(last) })
}

// intern returns the id of key, counting from 1.
func intern[K comparable](ids map[K]int64, key K) (id int64, fresh bool) {
	if id, ok := ids[key]; ok {
		return id, false
	}
	id = int64(len(ids) + 1)
	ids[key] = id
	return id, true
}

func (in *interner) pool(tx *transaction, p Pool) int64 {
	id, fresh := intern(in.pools, p)
	if fresh {
		tx.insert("pools", id, string(p.Layer), p.Device)
	}
	return id
}

func (in *interner) function(tx *transaction, f *Function) int64 {
	if id, ok := in.functionAt[f]; ok {
		return id
	}
	id, fresh := intern(in.functions, functionKey(f))
	if fresh {
		tx.insert("functions", id, int64(f.Kind), f.File, f.Name, f.Module, f.Unqualified, f.Wrapper, f.Resumable)
		for _, l := range f.Loops {
			tx.insert("loops", id, l.First, l.Last, l.Line)
		}
	}
	in.functionAt[f] = id
	return id
}

// stack returns the stored form of s.
func (in *interner) stack(tx *transaction, s *Stack) any {
	if s == nil {
		return nil
	}
	id, ok := in.stackAt[s]
	if ok {
		return id
	}
	if in.heldFrames > maxHeldFrames || len(in.functionAt) > maxHeldFunctions {
		clear(in.stackAt)
		clear(in.functionAt)
		in.heldFrames = 0
	}
	in.heldFrames += 1 + len(s.Frames)
	for _, f := range slices.Backward(s.Frames) {
		row := frameRow{id, in.function(tx, f.Function), f.Line, f.Position}
		var fresh bool
		if id, fresh = intern(in.frames, row); fresh {
			tx.insert("frames", id, row.caller, row.function, row.line, row.position)
		}
	}
	in.stackAt[s] = id
	return id
}
