package tracer

import (
	"fmt"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// ReadSource returns a Python file or a cell of a running process, with its literals masked and its
// comments dropped. The process's user must be allowed to read the file, and the file must
// not have changed since the process began. ReadSource waits for the file system.
func ReadSource(p *record.Process, file string) (string, error) {
	const largest = 1 << 20
	if number := record.CellNumber(file); number > 0 {
		return readCell(p.PID, number)
	}
	if !strings.HasSuffix(file, ".py") {
		return "", fmt.Errorf("%s is no Python file", file)
	}
	start := Born(p.PID)
	data, info, err := asuser.Process{PID: p.PID, UID: p.Identity.UID}.ReadFile(file, largest)
	if err != nil {
		return "", err
	}
	// A file server has a clock of its own.
	const skew = time.Second
	if info.ModTime().After(start.Add(skew)) {
		return "", fmt.Errorf("%s has changed since the process began", file)
	}
	code, err := redact.Source(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return code, nil
}
