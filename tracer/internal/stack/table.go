package stack

import (
	"slices"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Labeler returns the label of a stack, and how many of its innermost frames can move without changing that.
type Labeler func(*record.Stack) (label uint32, slack int)

// A Table holds the stacks of one process. Its methods need the lock of the event loop, and
// those that read the process must be called from one of the process's tasks.
type Table struct {
	Python *Python

	store    *Store
	process  *tracee.Process
	unwinder unwinder
	ranges   ranges
	label    Labeler
	// labelledAt is on the kernel's clock.
	labelledAt uint64

	byID map[uint32]knownStack
	// native has the stacks with native frames, by a hash of their frames.
	native map[uint64]*record.Stack
	// unread has the hashes of the stacks that came while the process's tasks were stuck.
	unread []uint64
	// dropped counts the stacks that are in byID, and no longer in the kernel's table.
	dropped   int
	overQuota bool
}

// A knownStack is a stack that the kernel has given an id.
type knownStack struct {
	*record.Stack
	// hash is its key in the kernel's table.
	hash uint64
	// native is set for one with native frames, which has no label and opens no interval.
	native bool
	// serves is the layer of tensors whose allocator is among the native frames, if any is.
	serves record.Layer
	// returns are the return addresses of the innermost native frames.
	returns []uint64
	// python has the frames of a native stack that need no symbols.
	python []record.Frame
	// inferred is the same stack for blocks that were not seen to come from it. It is made when it is first needed.
	inferred *record.Stack
}

// NewTable returns the empty table of a process. If label is nil, each stack is a label of its own.
func (s *Store) NewTable(p *tracee.Process, label Labeler) *Table {
	t := &Table{
		store: s, process: p, label: label, unwinder: newUnwinder(s.kernel, p), ranges: make(ranges),
		byID: make(map[uint32]knownStack), native: make(map[uint64]*record.Stack),
	}
	t.Python = &Python{kernel: s.kernel, process: p, interner: s.interner, dropStack: t.drop, code: make(map[uint64]*code)}
	return t
}

// Inherit gives a fork what is known of its parent's code.
func (t *Table) Inherit(parent *Table) {
	t.unwinder.text = parent.unwinder.text.Clone()
	t.Python.inherit(parent.Python)
}

// Lookup returns the stack that the kernel knows by an id. It is nil if none was taken, and empty if it was lost.
func (t *Table) Lookup(id uint32) *record.Stack {
	if id == uint32(bpf.KernelSpecialStackSTACK_BEFORE_ATTACH) || id == uint32(bpf.KernelSpecialStackSTACK_THINNED) {
		return nil
	}
	if known, ok := t.byID[id]; ok {
		return known.Stack
	}
	if seen := id &^ uint32(bpf.KernelSpecialStackSTACK_INFERRED); t.byID[seen].Stack != nil {
		return t.inferredFrom(seen)
	}
	return t.store.interner.stack(nil)
}

func (t *Table) inferredFrom(id uint32) *record.Stack {
	known := t.byID[id]
	if known.inferred == nil {
		frames := known.python
		if !known.native {
			frames = known.Frames
		}
		marker := record.Frame{Function: t.store.interner.function(record.Function{Kind: record.Inference}, 0)}
		known.inferred = t.store.interner.stack(slices.Concat([]record.Frame{marker}, frames))
		t.byID[id] = known
	}
	return known.inferred
}

// LabelOf returns the label of a stack, which is zero if there are no labels.
func (t *Table) LabelOf(id uint32) (label uint32) {
	if stack := t.byID[id].Stack; t.label != nil && stack != nil {
		label, _ = t.label(t.inferredFrom(id))
	}
	return label
}

// LabelledAt returns the time of the last Relabel, on the kernel's clock, or zero.
func (t *Table) LabelledAt() uint64 { return t.labelledAt }

// Serves returns the layer of tensors whose allocator is among a stack's native frames, if any is.
func (t *Table) Serves(id uint32) record.Layer { return t.byID[id].serves }

// OnPage takes a page of the native stack that a thread is about to send.
func (t *Table) OnPage(event *bpf.KernelPageEvent) { t.unwinder.onPage(event) }

// OnRange names a range that has been opened for the first time at some place.
func (t *Table) OnRange(event *bpf.KernelRangeEvent) {
	t.ranges[event.Id] = t.Python.nameRange(event, t.Lookup(event.Header.Stack).Calls())
}

// OnStack reads the frames of a new stack.
func (t *Table) OnStack(event *bpf.KernelStackEvent) {
	frames := t.ranges.insert(t.Python.frames(event), event.Ranges[:])
	if !event.Handed {
		frames = t.continued(frames, event.Outer)
	}
	id := event.Header.Stack
	if event.Header.Kind == bpf.KernelEventKindEVENT_NATIVE_STACK {
		t.byID[id] = t.nativeStack(event, frames)
	} else {
		t.byID[id] = knownStack{Stack: t.store.interner.stack(unhosted(frames)), hash: event.Hash}
		t.applyLabel(id)
	}
	if t.process.Tasks.Stuck() {
		t.unread = append(t.unread, event.Hash)
	}
}

// continued adds the frames of another thread's stack, which may be unknown, to a thread's own.
func (t *Table) continued(frames []hostedFrame, outer uint32) []hostedFrame {
	if stack := t.byID[outer].Stack; stack != nil {
		for _, f := range stack.Frames {
			frames = append(frames, hostedFrame{Frame: f})
		}
	}
	return frames
}

// Relabel sets the labeler, for the known stacks as well.
func (t *Table) Relabel(label Labeler) {
	t.label, t.labelledAt = label, kernel.Now()
	for id := range t.byID {
		t.applyLabel(id)
	}
}

func (t *Table) applyLabel(id uint32) {
	known := t.byID[id]
	if t.label == nil || known.native {
		return
	}
	label, slack := t.label(known.Stack)
	// The top bit is the kernel's, and zero is a thread that has had no label yet.
	info := bpf.KernelStackInfo{Id: id, Label: max(label&0x7fffffff, 1), Slack: uint32(slack)}
	// A stack that keeps the kernel's label only costs more intervals.
	_ = t.store.kernel.Stacks.Update(known.hash, info, ebpf.UpdateExist)
}

// drop makes the kernel send a stack anew, should it come again.
func (t *Table) drop(hash uint64) {
	if t.store.kernel.Stacks.Delete(hash) == nil {
		t.dropped++
	}
}

// DropUnread has the kernel send anew the stacks that could not be read while the process was stuck.
func (t *Table) DropUnread() {
	for _, hash := range t.unread {
		t.drop(hash)
	}
	t.unread = nil
}

// Footprint counts the process's entries in the kernel's tables of stacks, code objects and unwind rules.
func (t *Table) Footprint() kernel.Footprint {
	return kernel.Footprint{
		Stacks: int64(len(t.byID) + len(t.ranges) - t.dropped),
		Code:   int64(len(t.Python.code) - t.Python.inheritedCode),
		Rules:  int64(len(t.unwinder.rules)),
	}
}

// maxStacksEver bounds our own memory for a job that compiles code in every step.
const maxStacksEver = 1 << 20

// Enforce has the kernel add no stack for the process while it is at a quota.
func (t *Table) Enforce(quota kernel.Footprint) {
	used, table := t.Footprint(), t.store.kernel.OverStackQuota
	// Code objects and rules only ever come with a new stack.
	over := used.Stacks >= quota.Stacks || used.Code >= quota.Code || used.Rules >= quota.Rules || len(t.byID) >= maxStacksEver
	switch {
	case over && !t.overQuota:
		t.overQuota = table.Put(t.process.Key(), true) == nil
		t.process.Note("it has had its share of the table of stacks, so further ones are lost")
	case !over && t.overQuota:
		t.overQuota = table.Delete(t.process.Key()) != nil
	}
}

// Forget frees what is held for a process whose last update has been taken.
// It reports whether code objects or unwind rules are left for a [kernel.Sweeper].
func (t *Table) Forget() (needsSweep bool) {
	for _, stack := range t.native {
		delete(t.store.unsymbolized, stack)
	}
	hadCode := len(t.Python.code) > 0
	// The table can stay reachable for a while, and a fork has a copy of all its parent's code.
	t.Python.code = make(map[uint64]*code)
	// After a detach, the kernel's tables are about to go as a whole.
	if t.process.Ending == record.Detached {
		return false
	}
	// An entry that cannot be deleted was never made.
	k := t.store.kernel
	_ = k.Interpreters.Delete(t.process.Key())
	if t.overQuota {
		_ = k.OverStackQuota.Delete(t.process.Key())
	}
	for _, known := range t.byID {
		_ = k.Stacks.Delete(known.hash)
	}
	for _, r := range t.ranges {
		_ = k.Stacks.Delete(r.hash)
	}
	return hadCode || len(t.unwinder.rules) > 0
}
