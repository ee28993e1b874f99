package probe

import (
	"os"

	"github.com/memphase/memphase/tracer/internal/asuser"
)

// Inspect reads a file, which the caller closes, as a library of some name.
func (c *Catalog) Inspect(file *os.File, name string) (*Library, error) {
	return c.inspect(asuser.Own(file), name)
}

// PlanFromFile places the library's probes in its code as the file has it.
func (l *Library) PlanFromFile(pid int) Plan { return newPlan(l.Functions, loadedCode{}, pid, nil) }

// IsMain reports whether the target is the first in its catalog to have its hook.
func (t *Target) IsMain() bool { return t.main }
