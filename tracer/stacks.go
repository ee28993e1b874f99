package tracer

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/python"
)

// A knownStack is a stack that the kernel has given an id.
type knownStack struct {
	*record.Stack
	// hash is its key in the kernel's table.
	hash uint64
}

type codeKey struct{ address, fingerprint uint64 }

type code struct {
	*python.Code
	function *record.Function
}

// stack returns the stack that the kernel knows by an id.
func (t *Tracer) stack(p *process, id uint32) *record.Stack {
	if id == uint32(bpf.KernelSpecialStackSTACK_BEFORE_ATTACH) {
		return nil
	}
	if known, ok := p.stacks[id]; ok {
		return known.Stack
	}
	return t.stacks.stack(nil)
}

// onStack reads a new stack's names from the process, at once, while its code
// objects are still there.
func (t *Tracer) onStack(p *process, event *bpf.KernelStackEvent) {
	var frames []record.Frame
	for _, raw := range event.Frames[:min(int(event.Depth), len(event.Frames))] {
		if frame, shown := t.frame(p, raw); shown {
			frames = append(frames, frame)
		}
	}
	if outer, ok := p.stacks[event.Outer]; ok {
		frames = append(frames, outer.Frames...)
	}
	p.stacks[event.Header.Stack] = knownStack{t.stacks.stack(frames), event.Hash}
	t.applyLabel(p, event.Header.Stack)
}

func (t *Tracer) frame(p *process, raw bpf.KernelFrame) (frame record.Frame, shown bool) {
	key := codeKey{raw.Code, raw.Fingerprint}
	c := p.code[key]
	if c == nil && p.python != nil {
		if read, err := p.readCode(raw); err == nil {
			firstLine, _ := read.Locate(0)
			c = &code{read, t.stacks.function(read.Function, firstLine)}
			p.code[key] = c
		}
	}
	if c == nil {
		return record.Frame{Function: t.stacks.function(record.Function{Name: record.UnknownFunction}, 0)}, true
	}
	line, position := c.Locate(raw.Instruction)
	return record.Frame{Function: c.function, Line: line, Position: position}, !c.Hidden
}

func (p *process) readCode(raw bpf.KernelFrame) (*python.Code, error) {
	memory, err := openMemory(p.PID)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	return p.python.ReadCode(memory, raw.Code, raw.Fingerprint)
}

func (t *Tracer) applyLabel(p *process, id uint32) {
	if p.label == nil {
		return
	}
	known := p.stacks[id]
	label, slack := p.label(known.Stack)
	// The top bit is the kernel's, and zero is a thread that has had no label yet.
	info := bpf.KernelStackInfo{Id: id, Label: max(label&0x7fffffff, 1), Slack: uint32(slack)}
	// A stack that keeps the kernel's label only costs more intervals.
	_ = t.kernel.Stacks.Update(known.hash, info, ebpf.UpdateExist)
}

// An interner makes equal functions and stacks one, across all processes.
type interner struct {
	functions map[string]*record.Function
	stacks    map[uint64][]*record.Stack
	seed      maphash.Seed
}

func newInterner() interner {
	return interner{make(map[string]*record.Function), make(map[uint64][]*record.Stack), maphash.MakeSeed()}
}

// function tells namesakes in one file apart by their first line.
func (in interner) function(f record.Function, firstLine int) *record.Function {
	key := fmt.Sprintf("%q %q %d %t %v", f.File, f.Name, firstLine, f.Wrapper, f.Loops)
	if in.functions[key] == nil {
		in.functions[key] = &f
	}
	return in.functions[key]
}

func (in interner) stack(frames []record.Frame) *record.Stack {
	var hash maphash.Hash
	hash.SetSeed(in.seed)
	for _, frame := range frames {
		maphash.WriteComparable(&hash, frame)
	}
	key := hash.Sum64()
	for _, stack := range in.stacks[key] {
		if slices.Equal(stack.Frames, frames) {
			return stack
		}
	}
	stack := &record.Stack{Frames: slices.Clone(frames)}
	in.stacks[key] = append(in.stacks[key], stack)
	return stack
}
