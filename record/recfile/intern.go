package recfile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

// The lookups by address keep stacks and functions alive, and each process has
// its own. So they start afresh at these sizes, which come to some 40 MB.
const (
	maxHeldFrames    = 1 << 20
	maxHeldFunctions = 1 << 16
)

// An interner stores each pool, function and frame once, and knows their ids.
type interner struct {
	pools     map[record.Pool]int64
	functions map[string]int64
	frames    map[frameKey]int64
	// These spare the lookups by value.
	functionAt map[*record.Function]int64
	stackAt    map[*record.Stack]int64
	heldFrames int
}

func newInterner() *interner {
	return &interner{
		pools:      make(map[record.Pool]int64),
		functions:  make(map[string]int64),
		frames:     make(map[frameKey]int64),
		functionAt: make(map[*record.Function]int64),
		stackAt:    make(map[*record.Stack]int64),
	}
}

// learn takes in the ids that a recording has given already.
func (in *interner) learn(d *dictionary) error {
	for i, p := range d.pools {
		in.pools[p] = int64(i + 1)
	}
	for i, f := range d.functions {
		in.functions[functionKey(f)] = int64(i + 1)
	}
	for i, f := range d.frames {
		in.frames[f.frameKey] = int64(i + 1)
	}
	// The next id is the number of values so far, so a value that came twice would make it clash.
	if len(in.pools) != len(d.pools) || len(in.functions) != len(d.functions) || len(in.frames) != len(d.frames) {
		return durable.Damaged("it has a pool, function or frame twice")
	}
	return nil
}

func functionKey(f *record.Function) string {
	key := *f
	if len(key.Loops) == 0 {
		key.Loops = nil
	}
	if len(key.Assignments) == 0 {
		key.Assignments = nil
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

func (in *interner) pool(tx *transaction, p record.Pool) int64 {
	id, fresh := intern(in.pools, p)
	if fresh {
		poolTable.insert(tx, poolRow{id, p.Name(), p.Device})
	}
	return id
}

func (in *interner) function(tx *transaction, f *record.Function) int64 {
	if id, ok := in.functionAt[f]; ok {
		return id
	}
	id, fresh := intern(in.functions, functionKey(f))
	if fresh {
		functionTable.insert(tx, functionRow{id, *f})
		for _, l := range f.Loops {
			loopTable.insert(tx, loopRow{id, l})
		}
		for _, a := range f.Assignments {
			assignmentTable.insert(tx, assignmentRow{id, a})
		}
	}
	in.functionAt[f] = id
	return id
}

// stack returns the id of a stack's innermost frame, or zero if it has none.
func (in *interner) stack(tx *transaction, s *record.Stack) int64 {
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
		key := frameKey{id, in.function(tx, f.Function), f.Line, f.Position}
		var fresh bool
		id, fresh = intern(in.frames, key)
		if fresh {
			frameTable.insert(tx, frameRow{id, key})
		}
	}
	in.stackAt[s] = id
	return id
}
