package tracer

import (
	"fmt"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/notebook"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// readCell is [ReadSource] for the cell of a notebook, which only the process's memory has.
func readCell(pid, number int) (string, error) {
	subject, err := NewSubject(pid)
	if err != nil {
		return "", err
	}
	cells := notebook.NewReader(subject.PID, subject.lib)
	defer cells.Close()
	text, err := cells.Source(number)
	if err == nil {
		text, err = redact.Source([]byte(text))
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", record.CellName(number), err)
	}
	return text, nil
}
