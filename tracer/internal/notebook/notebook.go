// Package notebook reads the cells that a Jupyter kernel, or any other IPython, has run.
package notebook

import (
	"context"
	"regexp"
	"sync"

	"github.com/memphase/memphase/tracer/internal/objects"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// cellFile matches the names that ipykernel, Colab and IPython itself give to a cell's code. No such file exists.
var cellFile = regexp.MustCompile(`/ipykernel_\d+/\d+\.py$|[/<]ipython-input-`)

// IsCellFile reports whether code with a file name may be a cell's.
func IsCellFile(file string) bool { return cellFile.MatchString(file) }

// A Reader reads the cells of one process. It opens the process's memory at its first use, and is safe for concurrent use.
type Reader struct {
	pid         int
	interpreter *probe.Library

	mu      sync.Mutex
	memory  *objects.Memory
	history *objects.History
	closed  bool
}

// NewReader takes the library that has the process's interpreter.
func NewReader(pid int, interpreter *probe.Library) *Reader {
	return &Reader{pid: pid, interpreter: interpreter}
}

// NumberOf returns the number of the latest cell whose code has a file name, or zero if there is none.
func (r *Reader) NumberOf(file string) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.open(); err != nil {
		return 0, err
	}
	// Meanwhile the job goes on to its next statement, and frees the code of this one. So the mappings are read only if need be.
	r.memory.Forget()
	if number := r.history.NumberOf(file); number != 0 {
		return number, nil
	}
	if err := r.memory.Remap(); err != nil {
		return 0, err
	}
	return r.history.NumberOf(file), nil
}

// Source returns the text of a cell, or "" if there is none.
func (r *Reader) Source(number int) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.open(); err != nil {
		return "", err
	}
	if err := r.memory.Remap(); err != nil {
		return "", err
	}
	return r.history.Source(number), nil
}

func (r *Reader) open() error {
	const cache = 256 << 10
	if r.closed {
		return context.Canceled
	}
	if r.history != nil {
		return nil
	}
	address, err := r.interpreter.PythonRuntime(r.pid)
	if err != nil {
		return err
	}
	memory, err := objects.OpenMemory(context.Background(), r.pid, cache)
	if err != nil {
		return err
	}
	runtime, err := objects.Open(memory, r.interpreter.Python, address)
	if err == nil {
		r.history, err = runtime.History()
	}
	if err != nil {
		memory.Close()
		return err
	}
	r.memory = memory
	return nil
}

// Close lets go of the process. It does not wait for a read that hangs.
func (r *Reader) Close() {
	go func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.memory != nil {
			r.memory.Close()
		}
		r.memory, r.closed = nil, true
	}()
}
