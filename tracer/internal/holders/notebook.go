package holders

import (
	"regexp"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A variable of the user's says more than what a notebook keeps by itself, and a cell's result more than the last error.
const outputCost, lastErrorCost = 8, 14

// numberedOutput matches the variable in which IPython keeps what is also Out[2].
var numberedOutput = regexp.MustCompile(`^_\d+$`)

// shellVariables has the costs of the other variables that IPython puts among the user's. The last three lead to all of IPython.
var shellVariables = map[string]uint32{
	record.CellOutputs: outputCost, "_oh": outputCost + 1, "_": outputCost + 3, "__": outputCost + 3, "___": outputCost + 3,
	"get_ipython": libraryCost, "exit": libraryCost, "quit": libraryCost,
}

// isNotebook reports whether some globals are those in which IPython runs cells.
func (s *search) isNotebook(globals objects.Object) bool {
	return s.runtime.Heap.Entry(globals, "_oh").Type != nil
}

// shellCost returns the extra cost of a notebook's variable, which is zero if it is the user's.
func shellCost(name string) uint32 {
	if numberedOutput.MatchString(name) {
		return outputCost
	}
	return shellVariables[name]
}

// outputPath returns the path of a notebook's variable if that keeps a cell's result, or else nil.
func outputPath(name string) []record.Link {
	switch {
	case numberedOutput.MatchString(name):
		return []record.Link{{Text: record.CellOutputs}, {Text: "[" + name[1:] + "]"}}
	case name == record.CellOutputs:
		return []record.Link{{Text: record.CellOutputs}}
	}
	return nil
}

// readLastError returns the error that Python has shown last, and keeps its calls if a script is dying of it. Python
// forgets the error half way through its exit, and the variables of those calls last for a while longer.
func (s *search) readLastError() (exception objects.Object, calls []objects.Call) {
	if exception, calls = s.runtime.LastError(); calls != nil && s.runtime.Dying() {
		s.fatalCalls = calls
	}
	return exception, calls
}

// seedLastError starts from the error that a notebook or a prompt keeps for its debugger, with the variables of every call that failed.
// A script that dies of an error has it in the same place, and its variables are named as they were at the failure.
func (w *walk) seedLastError() {
	exception, calls := w.readLastError()
	if w.fatalCalls != nil {
		w.seedCalls(w.fatalCalls)
		return
	}
	for _, c := range calls {
		file, name := w.heap.Frames.FunctionOf(c.Frame)
		r, cost := root{kind: failedCall, name: name, own: true}, uint32(lastErrorCost)
		if strings.Contains(file, "/IPython/") {
			cost = libraryCall
		} else if !w.IsOwn(file) {
			cost++
		}
		w.seed(c.Frame, r, cost, 0)
	}
	w.seed(exception, root{kind: lastError, name: "sys.last_value", own: true}, lastErrorCost+2, 0)
}
