package objects

// A layout holds the offsets that differ between releases, other than the ones in [python.Interpreter].
type layout struct {
	minor int
	// In a heap type: the keys that its instances share.
	sharedKeys uint64
	// In a frame. In 3.10 stack counts the values after the locals, from 3.11 to 3.13 it
	// counts both, and otherwise it points past them.
	function, globals, localsDict, frameObject, stack, locals uint64
	// In a code object: a tuple of the locals' names, or three.
	localNames []uint64
	// In a generator. The frame lies in it, from 3.11.
	generatorFrame, generatorState uint64
	// running is the state of a generator that runs. One that has finished has a higher one.
	running int8
	// In an exception: the traceback, which the context and the cause follow.
	traceback uint64
	// In a tuple.
	items uint64
}

// A functionLayout holds the offsets in a function. name is its __qualname__, and __kwdefaults__ follows defaults.
type functionLayout struct{ globals, name, code, defaults, closure uint64 }

func (l *layout) inFunction() functionLayout {
	if l.minor == 9 {
		return functionLayout{code: 16, globals: 24, defaults: 32, closure: 48, name: 104}
	}
	return functionLayout{globals: 16, name: 40, code: 48, defaults: 56, closure: 72}
}

var layouts = map[int]*layout{
	9: {
		minor: 9, sharedKeys: 864, globals: 48, localsDict: 56, stack: 72, locals: 360,
		localNames: []uint64{72, 88, 80}, generatorFrame: 16, traceback: 32, items: 24,
	},
	10: {
		minor: 10, sharedKeys: 872, globals: 48, localsDict: 56, stack: 80, locals: 352,
		localNames: []uint64{72, 88, 80}, generatorFrame: 16, traceback: 32, items: 24,
	},
	11: {
		minor: 11, sharedKeys: 872, function: 0, globals: 8, localsDict: 24, frameObject: 40, stack: 64, locals: 72,
		localNames: []uint64{96}, generatorFrame: 80, generatorState: 75, traceback: 40, items: 24,
	},
	12: {
		minor: 12, sharedKeys: 880, function: 16, globals: 24, localsDict: 40, frameObject: 48, stack: 64, locals: 72,
		localNames: []uint64{96}, generatorFrame: 72, generatorState: 67, traceback: 40, items: 24,
	},
	13: {
		minor: 13, sharedKeys: 880, function: 16, globals: 24, localsDict: 40, frameObject: 48, stack: 64, locals: 72,
		localNames: []uint64{96}, generatorFrame: 72, generatorState: 67, traceback: 40, items: 24,
	},
	14: {
		minor: 14, sharedKeys: 880, function: 16, globals: 24, localsDict: 40, frameObject: 48, stack: 64, locals: 80,
		localNames: []uint64{96}, generatorFrame: 72, generatorState: 67, traceback: 40, items: 32,
	},
	15: {
		minor: 15, sharedKeys: 888, function: 16, globals: 24, localsDict: 40, frameObject: 48, stack: 64, locals: 80,
		localNames: []uint64{96}, generatorFrame: 72, generatorState: 67, running: 4, traceback: 40, items: 32,
	},
}
