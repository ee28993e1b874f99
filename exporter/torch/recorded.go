package torch

import (
	"io"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/internal/pickle"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// WriteRecorded writes a snapshot with no history, of each GPU's failure or else its peak. maps are as in [chart.Data].
// It returns a line for each GPU that says which moment that is, since the pickle has no place for it.
func WriteRecorded(w io.Writer, process *diagnose.Process, maps []chart.Map) (moments []string, err error) {
	var gpus []record.GPUMap
	for i := range maps {
		if i == 0 || maps[i].Device != maps[i-1].Device {
			gpus, moments = append(gpus, maps[i].GPUMap), append(moments, prose.DescribeMap(&maps[i], process))
		}
	}
	frames := make(framesByStack)
	return moments, write(w, gpus, func(b *record.Block) any { return frames.of(b.Stack) })
}

type framesByStack map[*record.Stack]*pickle.Shared

// of returns frames that are innermost first, as PyTorch's are.
func (known framesByStack) of(stack *record.Stack) any {
	if stack == nil {
		return pickle.List{}
	} else if known[stack] != nil {
		return known[stack]
	}
	var frames pickle.List
	add := func(file string, line int, name string) {
		frames = append(frames, pickle.Dict{"filename", printable.String(file), "line", line, "name", printable.String(name)})
	}
	if stack.Inferred() {
		add("<inferred>", 0, "this stack was inferred, not seen")
	}
	for _, f := range stack.Calls() {
		file := f.Function.File
		if file == "" {
			file = f.Place()
		}
		add(file, f.Line, f.Function.PlainName())
	}
	known[stack] = &pickle.Shared{List: frames}
	return known[stack]
}
