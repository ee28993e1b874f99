package objects

import "slices"

// LastError returns the exception that Python has shown last, and the calls in its traceback.
func (r *Runtime) LastError() (exception Object, calls []Call) {
	return r.global("sys", "last_value"), r.callsIn(r.global("sys", "last_traceback"))
}

// HandledErrors returns the calls in the traceback of each exception that a thread is handling, in an except or a finally block.
func (r *Runtime) HandledErrors() (stacks [][]Call) {
	// A thread's state has the exception within so many bytes, in every release.
	const reach = 384
	h := r.Heap
	for thread := range r.threads {
		for at := thread; at < thread+reach; at += 8 {
			if o := h.At(h.word(at)); o.is(Plain) {
				stacks = append(stacks, r.callsIn(h.Attribute(o, "__traceback__")))
			}
		}
	}
	return stacks
}

// callsIn lists the frames of a traceback, outermost first. It leaves their globals out.
func (r *Runtime) callsIn(entry Object) (calls []Call) {
	h := r.Heap
	for n := 0; entry.Type != nil && entry.Type.Name == "traceback" && n < maxFrames; n++ {
		if frame := h.Attribute(entry, "tb_frame"); frame.is(Frame) {
			calls = append(calls, Call{Frame: frame})
		}
		entry = h.Attribute(entry, "tb_next")
	}
	return calls
}

// Dying reports whether the program has ended: no thread runs the body of a module, and there is no prompt or notebook.
func (r *Runtime) Dying() bool {
	isBody := func(c Call) bool {
		_, function := r.Heap.Frames.FunctionOf(c.Frame)
		return function == "<module>"
	}
	return r.global("sys", "ps1").Type == nil && !slices.ContainsFunc(slices.Concat(r.Stacks()...), isBody)
}
