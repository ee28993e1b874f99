package tracer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/holders"
)

// A Subject is a Python process that can be searched without being traced.
type Subject struct {
	PID          int
	Name, Python string
	lib          *library
}

// NewSubject returns the reason why a process cannot be searched, if there is one.
func NewSubject(pid int) (*Subject, error) {
	pid, err := Resolve(pid)
	if err != nil {
		return nil, err
	}
	lib, err := findInterpreter(pid)
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("process %d may not be read: run memphase with sudo", pid)
	case err != nil:
		return nil, fmt.Errorf("process %d cannot be searched: %w", pid, err)
	case lib == nil:
		return nil, fmt.Errorf("process %d (%s) does not run Python: name one that does, such as a child of the launcher", pid, Name(pid))
	}
	return &Subject{pid, Name(pid), lib.python.Version, lib}, nil
}

// findInterpreter returns a library whose file is closed, or nil.
func findInterpreter(pid int) (*library, error) {
	mappings, executable, err := mappingsOf(pid)
	if err != nil {
		return nil, err
	}
	for _, m := range mappings {
		name := path.Base(m.Pathname)
		if !m.Perms.Execute || m.Pathname != executable && !strings.HasPrefix(name, "libpython") {
			continue
		}
		lib, err := readLibrary(pid, m, name)
		if err != nil {
			return nil, err
		}
		if lib.id, err = (fileID{m.Dev, m.Inode}), cmp.Or(lib.file.Close(), lib.pythonErr); err != nil || lib.python != nil {
			return lib, err
		}
	}
	return nil, nil
}

// Search finds the holders of the process's tensors and arrays. isOwn is as in [Options].
func (s *Subject) Search(ctx context.Context, isOwn func(file string) bool) record.Search {
	return search(ctx, s.lib, holders.Target{PID: s.PID, Late: true, Thorough: true, IsOwn: isOwn})
}
