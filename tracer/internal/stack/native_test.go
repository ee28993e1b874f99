package stack

import (
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/probe"
)

func TestInterleavePutsPythonInPlaceOfItsHost(t *testing.T) {
	inner, outer := record.Frame{Line: 1}, record.Frame{Line: 2}
	native := func(role probe.Role, offset, end uint64) nativeFrame {
		return nativeFrame{text{role: role}, offset, end}
	}
	got := interleave([]nativeFrame{
		native(probe.Glibc, 1, 100),       // malloc
		native(probe.Interpreter, 2, 200), // what the innermost Python frame has called
		native(probe.Interpreter, 3, 300), // runs inner
		native(probe.Interpreter, 4, 400),
		native(probe.AnyCode, 5, 500),     // an extension that calls back
		native(probe.Interpreter, 6, 600), // runs outer
		native(probe.Glibc, 7, 700),       // starts the thread
	}, []hostedFrame{{inner, 250}, {outer, 550}}, false)
	if want := []part{{place: place{offset: 1}}, {place: place{offset: 2}}, {python: inner}, {place: place{offset: 5}}, {python: outer}}; !slices.Equal(got, want) {
		t.Errorf("the stack is %+v, want %+v", got, want)
	}
}

func TestOutboxHoldsBackOnlyTheProcessThatHangs(t *testing.T) {
	store := NewStore(nil, nil)
	// Whoever reads a module's file holds its lock.
	module, stack := &Module{frames: map[place][]record.Frame{{}: {{Line: 7}}}}, new(record.Stack)
	module.mu.Lock()
	store.unsymbolized[stack] = &unsymbolized{stack: stack, parts: []part{{module: module}}}
	processes := []record.Process{{ID: 1}, {ID: 2}}
	outbox := store.NewOutbox(time.Millisecond, time.Hour)
	outbox.Add(record.Update{Process: processes[0], SharedFiles: []record.SharedFile{{Stack: stack}}})
	outbox.Add(record.Update{Process: processes[1], SharedFiles: []record.SharedFile{{}}})

	if got := outbox.Take(processes, false); len(got) != 2 || got[0].SharedFiles != nil || got[1].SharedFiles == nil {
		t.Errorf("while the file hangs, the updates are %+v", got)
	}
	module.mu.Unlock()
	if got := outbox.Take(processes, true); len(got) != 2 || got[0].SharedFiles == nil || !slices.Equal(stack.Frames, []record.Frame{{Line: 7}}) {
		t.Errorf("at last, the updates are %+v, and the frames %+v", got, stack.Frames)
	}
}
