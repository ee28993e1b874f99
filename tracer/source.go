package tracer

import (
	"fmt"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/asuser"
)

// ReadSource returns a Python file of a running process, if its user may read it, and
// it has not changed since the process began. It waits for the file system.
func ReadSource(p *record.Process, file string) (string, error) {
	const largest = 1 << 20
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
	return string(data), nil
}
