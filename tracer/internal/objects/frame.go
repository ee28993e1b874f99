package objects

import "github.com/memphase/memphase/tracer/internal/redact"

const (
	// From 3.11, a frame object is a view of a running frame, until the call returns.
	frameObjectBack  = 16
	frameObjectFrame = 24
	ownedByObject    = 2

	// maxLocals also bounds a frame's stack.
	maxLocals = 4096
)

// Frames reads the frames and the code behind functions, generators and running calls.
type Frames struct {
	rawReader
	types *typeTable
}

// frameIn returns the address of the frame whose variables an object keeps, or zero.
func (f *Frames) frameIn(o Object) uint64 {
	switch at := o.Address; {
	case o.Type.Kind == RunningFrame || o.Type.Kind == Frame && f.layout.minor < 11:
		return at
	case o.Type.Kind == Frame:
		if frame := f.word(at + frameObjectFrame); f.byte(frame+uint64(f.python.Layout.Owner)) == ownedByObject {
			return frame
		}
	case o.Type.Kind == Generator && f.layout.minor > 10:
		if finished := int8(f.byte(at+f.layout.generatorState)) > f.layout.running; !finished {
			return at + f.layout.generatorFrame
		}
	}
	return 0
}

// codeOf returns a frame's code object, or zero.
func (f *Frames) codeOf(frame uint64) uint64 {
	code := f.types.objectAt(untagged(f.word(frame + uint64(f.python.Layout.Code))))
	if code.Type == nil || code.Type.Kind != Code {
		return 0
	}
	return code.Address
}

// untagged returns the address in a frame's reference. From 3.14 its lowest bit
// says that it is borrowed, and two that it is a number.
func untagged(reference uint64) uint64 {
	if reference&3 == 3 {
		return 0
	}
	return reference &^ 1
}

// CodeIn returns the address of the code of a function, frame or generator, or zero.
func (f *Frames) CodeIn(o Object) uint64 {
	if o.Type.Kind == Function {
		return f.word(o.Address + f.layout.inFunction().code)
	}
	if o.Type.Kind == Generator && f.layout.minor < 11 {
		return f.codeOf(f.word(o.Address + f.layout.generatorFrame))
	}
	return f.codeOf(f.frameIn(o))
}

// FunctionOf returns the file and name of the code that [Frames.CodeIn] finds.
func (f *Frames) FunctionOf(o Object) (file, name string) {
	code := f.CodeIn(o)
	if code == 0 {
		return "", ""
	}
	file, name = f.types.stringAt(f.word(code+uint64(f.python.Layout.File))), f.types.stringAt(f.word(code+uint64(f.python.Layout.Name)))
	return file, redact.FunctionName(name)
}

// IsWritten reports whether the code that [Frames.CodeIn] finds was written by someone, and not generated.
func (f *Frames) IsWritten(o Object) bool { return o.Type != nil && f.isWritten(f.CodeIn(o)) }

func (f *Frames) isWritten(code uint64) bool {
	return redact.IsWritten(f.types.stringAt(f.word(code + uint64(f.python.Layout.File))))
}

// localNames lists a code object's variables as its frames keep them: the free ones come last.
func (f *Frames) localNames(code uint64) (names []Name) {
	for _, offset := range f.layout.localNames {
		tuple := f.word(code + offset)
		f.each(tuple+f.layout.items, 0, min(f.word(tuple+objectSize), maxLocals), 8, func(_, at uint64) { names = append(names, Name(f.word(at))) })
	}
	return names
}

func (l *lister) frameOf(o Object) {
	switch old := l.layout.minor < 11; {
	case old && o.Type.Kind == Generator:
		l.refer(l.word(o.Address+l.layout.generatorFrame), Inside, 0)
	case old:
		l.refer(l.word(o.Address+uint64(l.python.Layout.Previous)), Field, l.names.intern("f_back"))
	case o.Type.Kind == Frame:
		l.refer(l.word(o.Address+frameObjectBack), Field, l.names.intern("f_back"))
	}
	frame := l.Frames.frameIn(o)
	code := l.Frames.codeOf(frame)
	if code == 0 {
		return
	}

	value := func(word uint64, via Via, name Name) {
		if to := l.At(untagged(word)); to.Address != 0 && (to.Type != nil || via == Local) {
			l.visit(Reference{to, via, name, word&1 != 0})
		}
	}
	names, locals := l.Frames.localNames(code), frame+l.layout.locals
	l.each(locals, 0, l.Frames.valuesIn(frame, uint64(len(names))), 8, func(i, at uint64) {
		if i < uint64(len(names)) {
			value(l.word(at), Local, names[i])
		} else {
			value(l.word(at), Guess, 0)
		}
	})
	l.guess(l.word(frame + l.layout.localsDict))
	if l.layout.minor > 10 {
		value(l.word(frame+l.layout.function), Guess, 0)
		if o.Type.Kind != Frame {
			l.guess(l.word(frame + l.layout.frameObject))
		}
	}
}

// valuesIn counts a frame's variables, and the values on its stack. While it runs
// C code, the stack's height is not in memory.
func (f *Frames) valuesIn(frame, variables uint64) uint64 {
	var count int64
	switch at := frame + f.layout.stack; {
	case f.layout.minor == 10:
		count = int64(variables) + int64(f.int32(at))
	case 10 < f.layout.minor && f.layout.minor < 14:
		count = int64(f.int32(at))
	default:
		count = int64(f.word(at)-frame-f.layout.locals) / 8
	}
	if count < int64(variables) || count > int64(variables)+maxLocals {
		return variables
	}
	return uint64(count)
}

func (l *lister) function(address uint64) {
	if globals := l.At(l.word(address + l.layout.inFunction().globals)); globals.Type != nil {
		l.visit(Reference{Object: globals, Via: Field, Name: l.names.intern("__globals__")})
	}
	closure := l.word(address + l.layout.inFunction().closure)
	if !l.guess(closure) {
		return
	}
	// The tuple has the counted references. These have the names.
	names, count := l.Frames.localNames(l.word(address+l.layout.inFunction().code)), l.word(closure+objectSize)
	if count <= uint64(len(names)) {
		l.each(closure+l.layout.items, 0, count, 8, func(i, at uint64) {
			l.visit(Reference{l.At(l.word(at)), Closure, names[uint64(len(names))-count+i], true})
		})
	}
}
