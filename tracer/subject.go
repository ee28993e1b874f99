package tracer

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/holders"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/search"
)

// A Subject is a Python process that can be searched without being traced.
type Subject struct {
	PID          int
	Name, Python string
	lib          *probe.Library
}

// NewSubject returns the reason why a process cannot be searched, if there is one.
func NewSubject(pid int) (*Subject, error) {
	pid, err := resolveReadable(pid)
	if err != nil {
		return nil, err
	}
	lib, err := catalog.FindInterpreter(pid)
	switch {
	case errors.Is(err, os.ErrPermission) || errors.As(err, new(probe.ReplacedError)):
		return nil, unreadable(pid, err)
	case err != nil:
		return nil, fmt.Errorf("process %d cannot be searched: %w", pid, err)
	case lib == nil:
		return nil, fmt.Errorf("process %d (%s) does not run Python: name one that does, such as a child of the launcher", pid, Name(pid))
	}
	return &Subject{pid, Name(pid), lib.Python.Version, lib}, nil
}

// Search finds the holders of the process's tensors and arrays. isOwn is as in [Options].
func (s *Subject) Search(ctx context.Context, isOwn func(file string) bool) record.Search {
	target := holders.Target{PID: s.PID, Late: true, Thorough: true, IsOwn: isOwn}
	// The tensors can be found without the allocator.
	if lib, err := torch.FindAllocator(catalog, s.PID); err == nil && lib != nil {
		target.Allocator = search.AllocatorIn(s.PID, lib)
	}
	return search.Run(ctx, s.lib, target)
}
