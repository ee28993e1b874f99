package tracer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A namedRange is a range of NVTX or record_function, or a mark, from one place in the code.
type namedRange struct {
	function *record.Function
	// owner is the frame that the range is for, then its callers.
	owner []record.Frame
	// hash is its key in the kernel's table.
	hash uint64
}

var (
	rangePlumbing = regexp.MustCompile(`(^|/)(memphase\.py|torch/(_ops|autograd/profiler|cuda/nvtx)\.py|nvtx/\w+\.py)$`)
	// A function with such a name opens a range for its caller.
	rangeOpener = regexp.MustCompile(`(?i)(^|_)(enter|push|start|begin|pre|before)(_|$)|hook|<lambda>`)
	// What is left where the kernel has dropped a number.
	looseEnds = regexp.MustCompile(`^[ _#:.=/-]+|[ _#:.=/-]+$|\s*(\(\)|\[\])`)
	slashes   = regexp.MustCompile(`/[ /]*`)
)

func (t *Tracer) onRange(p *process, event *bpf.KernelRangeEvent) {
	name := slashes.ReplaceAllString(looseEnds.ReplaceAllString(bpf.String(event.Name[:]), ""), "/")
	frames := t.stack(p, event.Header.Stack).Calls()
	for len(frames) > 0 && isPlumbing(frames[0]) && !isDecorator(frames[0]) {
		frames = frames[1:]
	}

	function := record.Function{Kind: record.Range, Name: name}
	if event.Kind == bpf.KernelRangeKindRANGE_MARK {
		function.Kind = record.Mark
	}
	if len(frames) > 0 && !isPlumbing(frames[0]) {
		function.File = frames[0].Function.File
	}
	for len(frames) > 1 && (rangeOpener.MatchString(frames[0].Function.PlainName()) || entersContext(frames)) {
		frames = frames[1:]
	}
	r := namedRange{owner: frames, hash: event.Hash}
	if name != "" {
		r.function = t.stacks.function(function, 0)
	}
	p.ranges[event.Id] = r
}

func isPlumbing(f record.Frame) bool {
	return rangePlumbing.MatchString(f.Function.File) || strings.HasSuffix(f.Function.File, "/contextlib.py")
}

// isDecorator reports whether a frame of plumbing stays on the stack while its range is open.
func isDecorator(f record.Frame) bool {
	return f.Function.Wrapper && !strings.HasSuffix(f.Function.File, "/_ops.py")
}

// entersContext reports whether the innermost frame is a generator under contextlib.contextmanager.
func entersContext(frames []record.Frame) bool {
	return len(frames) > 1 && frames[0].Function.Resumable && strings.HasSuffix(frames[1].Function.File, "/contextlib.py")
}

// withRanges puts each open range into a stack, just inside its owner. One whose
// owner is not there was never closed.
func (p *process) withRanges(frames []hostedFrame, open []uint32) []hostedFrame {
	const otherTask = 1 << 31
	var placed []*record.Function
	for _, id := range open {
		r := p.ranges[id&^otherTask]
		// The kernel also takes a context manager's generator for a task.
		if r.function == nil || id&otherTask != 0 && r.inTask() || slices.Contains(placed, r.function) {
			continue
		}
		if at := r.find(frames); at >= 0 {
			for at > 0 && !frames[at-1].Function.Kind.IsCode() {
				at--
			}
			frames, placed = slices.Insert(frames, at, hostedFrame{Frame: record.Frame{Function: r.function}}), append(placed, r.function)
		}
	}
	return frames
}

func (r namedRange) inTask() bool {
	return slices.ContainsFunc(r.owner, func(f record.Frame) bool { return f.Function.Resumable })
}

// find returns the index of the range's owner in a stack, or -1.
func (r namedRange) find(frames []hostedFrame) int {
	if len(r.owner) == 0 {
		return len(frames)
	}
	owner := r.owner[0].Function
	depth, caller := 0, record.Frame{}
	for i, f := range slices.Backward(frames) {
		if !f.Function.Kind.IsCode() {
			continue
		}
		// A coroutine can be resumed from anywhere.
		if depth++; f.Function == owner && (owner.Resumable || depth == len(r.owner) && (depth == 1 || caller == r.owner[1])) {
			return i
		}
		caller = f.Frame
	}
	return -1
}
