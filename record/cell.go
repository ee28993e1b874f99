package record

import (
	"fmt"
	"strconv"
	"strings"
)

// CellName returns what a notebook calls the cell with a number. It is the File of the cell's functions.
func CellName(number int) string { return fmt.Sprintf("In[%d]", number) }

// CellNumber is the reverse of [CellName]. It returns zero for any other name.
func CellNumber(name string) int {
	digits, ok := strings.CutPrefix(name, "In[")
	if !ok {
		return 0
	}
	number, _ := strconv.Atoi(strings.TrimSuffix(digits, "]")) // It is zero if there are other characters.
	return max(number, 0)
}

// CellOutputs is the first link of a path that starts at the results which a notebook keeps of its cells.
const CellOutputs = "Out"

// LastTraceback ends the Scope of a path that starts in the last error that a prompt or a notebook has shown.
const LastTraceback = "in the last traceback"

// IsCellOutput reports whether the holder is a result that a notebook has kept.
func (h *Holder) IsCellOutput() bool {
	// IPython has the last three once more, where %reset leaves them.
	return len(h.Path) > 1 && h.Path[0].Text == CellOutputs && h.Scope == "" || strings.Contains(h.Expression(), `.user_ns_hidden["_`)
}

// InLastTraceback reports whether the holder is kept by the last error.
func (h *Holder) InLastTraceback() bool { return strings.HasSuffix(h.Scope, LastTraceback) }
