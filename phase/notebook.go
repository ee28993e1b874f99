package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// A shellState is what a stack shows of IPython, which runs the cells of a Jupyter kernel.
type shellState int

const (
	noShell shellState = iota
	// besideShell is another thread of a kernel.
	besideShell
	// awaitingCell is the thread that runs the cells, while it has none.
	awaitingCell
	// aroundCell is IPython's own work before, between and after the statements of a cell.
	aroundCell
	inCell
)

// shellStateOf returns the least state of a stack that has a function in it.
func shellStateOf(f *record.Function) shellState {
	switch file := f.File; {
	case strings.HasSuffix(file, "/IPython/core/interactiveshell.py") && strings.HasPrefix(f.PlainName(), "run_cell"):
		return aroundCell
	case strings.HasSuffix(file, "/ipykernel/kernelapp.py") && f.PlainName() == "start",
		strings.HasSuffix(file, "/IPython/terminal/interactiveshell.py") && f.PlainName() == "interact":
		return awaitingCell
	case strings.Contains(file, "/ipykernel/"):
		return besideShell
	}
	return noShell
}

// runsStatement reports whether a function is the one from which IPython runs each statement of a cell.
func runsStatement(f *record.Function) bool {
	return strings.HasSuffix(f.File, "/IPython/core/interactiveshell.py") && f.PlainName() == "run_code"
}

// beginsCell reports whether a function is the statement of a cell, if it is the next of the stack's frames.
func (s *callStack) beginsCell(f *record.Function, info *functionInfo) bool {
	return s.shell == aroundCell && s.frames[len(s.frames)-1].runsStatement && info.owner == ownCode && f.Kind == record.PythonCode
}

// cell returns the number of the cell that the stack runs. It is zero for code that the notebook's history lacks.
func (s *callStack) cell() int {
	if s.shell != inCell {
		return 0
	}
	return record.CellNumber(s.frames[0].Function.File)
}

// RunsCell reports whether the place is in a notebook's cell, or in IPython's work on one.
func (pl *Place) RunsCell() bool { return pl.shell >= aroundCell }

// AwaitsCell reports whether the place is where a notebook waits for its next cell.
func (pl *Place) AwaitsCell() bool { return pl.shell == awaitingCell }

// A notebook is the evidence that a process runs cells.
type notebook struct {
	// seen is set by a name or a stack of IPython's. A fork has the same name, and is no notebook.
	seen, forked bool
	// statement is the one under way, or nil.
	statement *record.Function
}

func newNotebook(process *record.Process) notebook {
	return notebook{seen: strings.Contains(process.Name, "ipykernel") && process.Parent == 0}
}

func (n *notebook) observe(s *callStack) {
	n.forked = n.forked || len(s.frames) > 0 && s.frames[0].startsChild
	n.seen = n.seen || s.shell != noShell && !s.importing
	switch s.shell {
	case inCell:
		n.statement = s.frames[0].Function
	case awaitingCell, aroundCell:
		n.statement = nil
	default:
	}
}

func (n *notebook) exists() bool { return n.seen && !n.forked }

// leastCellLoop is how long a loop in a cell must have run to have the steps.
const leastCellLoop = 2 * time.Second

// inferInNotebook takes the cells for steps, unless a loop trains, or the cell under way has been in a loop for some time.
func (d *Detector) inferInNotebook() Plan {
	p := Plan{rules: d.rules, python: true, source: fromCells}
	if loop := d.loops.trainingLoop(); loop != nil && (loop.goesRound() || loop.failed) {
		p.source, p.loop, p.thread = fromTrainingLoop, loop, loop.thread
		return p
	}
	running := d.loops.where(func(c *candidate) bool { return c.path[0].Function == d.notebook.statement })
	if loop := running.mainLoop(d.mainThread); loop != nil && loop.time >= leastCellLoop {
		p.source, p.loop, p.thread, p.opener = fromLoop, loop, loop.thread, loop.opener()
	}
	return p
}

// isInNotebook reports whether a loop is the user's work: it runs under a cell, or under a function that one has defined.
func (c *candidate) isInNotebook() bool {
	return c.inCell || c.allocates && slices.ContainsFunc(c.path, func(f frame) bool { return f.owner == ownCode })
}

// cellSteps makes a step of each cell. The wait for a cell is the first part of its step.
type cellSteps struct {
	// latest is the number of the last cell that was seen, and running is set until its step is complete.
	latest  int
	running bool
}

func (c *cellSteps) advance(m move) (Boundary, StepInfo) {
	switch {
	case m.to == nil:
	case m.to.cell() > c.latest:
		boundary := Continues
		if c.latest == 0 {
			boundary = Starts
		} else if c.running {
			boundary = Completes
		}
		c.latest, c.running = m.to.cell(), true
		return boundary, StepInfo{Name: int64(c.latest), Named: true}
	case m.to.AwaitsCell() && c.running:
		c.running = false
		return Completes, StepInfo{}
	}
	return Continues, StepInfo{}
}

func (c *cellSteps) end(*Plan, *Place) bool {
	running := c.running
	c.running = false
	return running
}
