package objects

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// Bounds on a notebook's cells, their lines, and the characters in either.
const maxCells, maxCellLines, maxCellText = 1 << 16, 1 << 12, 1 << 18

// A History is the cells that IPython has run. Both of its objects last as long as the process.
type History struct {
	heap *Heap
	// inputs is the list In, and files is linecache's dict, which has the lines of each cell under the name of its code's file.
	inputs, files uint64
}

// History finds the cells of a process that runs IPython.
func (r *Runtime) History() (*History, error) {
	inputs, files := r.global("__main__", "_ih"), r.global("linecache", "cache")
	if !inputs.is(List) || !files.is(Dict) {
		return nil, errors.New("it has no history of cells")
	}
	return &History{r.Heap, inputs.Address, files.Address}, nil
}

// NumberOf returns the number of the latest cell whose code has a file name, or zero. IPython
// names the file after the cell's text, and runs some code that it keeps out of the history.
func (hi *History) NumberOf(file string) int {
	h := hi.heap
	// An entry has a size, a time, and the lines.
	entry := h.At(h.lookUp(hi.files, file))
	if !entry.is(Tuple) || h.Length(entry) < 3 {
		return 0
	}
	lines := h.At(h.word(entry.Address + h.layout.items + 2*8))
	if !lines.is(List) {
		return 0
	}
	var text strings.Builder
	h.each(h.word(lines.Address+listItems), 0, uint64(min(h.Length(lines), maxCellLines)), 8, func(_, at uint64) {
		if text.Len() < maxCellText {
			text.WriteString(hi.text(h.At(h.word(at))))
		}
	})
	want := strings.TrimRight(text.String(), "\n")
	length := int64(utf8.RuneCountInString(want))
	for number := hi.count() - 1; number > 0; number-- {
		switch input := hi.input(number); {
		case !input.is(String):
			// An earlier run of the same text would give the wrong number.
			return 0
		case h.Length(input) == length && hi.text(input) == want:
			return number
		}
	}
	return 0
}

// Source returns the text of a cell, in which IPython has turned its own commands into Python. It is empty if there is none.
func (hi *History) Source(number int) string {
	if number < 1 || number >= hi.count() {
		return ""
	}
	return hi.text(hi.input(number))
}

// count includes the empty cell at index zero.
func (hi *History) count() int { return int(min(hi.heap.word(hi.inputs+objectSize), maxCells)) }

func (hi *History) input(number int) Object {
	h := hi.heap
	return h.At(h.word(h.word(hi.inputs+listItems) + 8*uint64(number)))
}

func (hi *History) text(o Object) string {
	if !o.is(String) {
		return ""
	}
	text, _ := hi.heap.python.ReadText(hi.heap.Memory, o.Address, maxCellText) // It is empty if the string has gone.
	return text
}

// global returns a variable of one of the main interpreter's modules. Its Type is nil if there is none.
func (r *Runtime) global(module, name string) Object {
	h := r.Heap
	m := h.At(h.lookUp(r.modulesOf(r.interpreters[len(r.interpreters)-1]), module))
	if !m.is(Module) {
		return Object{}
	}
	return h.Entry(h.At(h.word(m.Address+objectSize)), name)
}

// Entry returns a dict's value under a string. Its Type is nil if there is none.
func (h *Heap) Entry(dict Object, key string) Object { return h.At(h.lookUp(dict.Address, key)) }

func (o Object) is(kind Kind) bool { return o.Type != nil && o.Type.Kind == kind }
