package kernel

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// hookLinger outlasts the gap between the workers of two epochs.
const hookLinger = 30 * time.Second

// A Hook is some programs on tracepoints. Every process on the machine pays for them, so they
// are attached only while a traced process needs them. It is safe for concurrent use.
type Hook struct {
	programs []*ebpf.Program

	mu       sync.Mutex
	links    []link.Link
	neededAt time.Time
}

// Need attaches the programs, unless they are attached.
func (h *Hook) Need() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.neededAt = time.Now()
	for _, program := range h.programs[len(h.links):] {
		l, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return fmt.Errorf("attach %v: %w", program, err)
		}
		h.links = append(h.links, l)
	}
	return nil
}

// CloseIfIdle detaches the programs if they have not been needed for a while. That waits for the kernel.
func (h *Hook) CloseIfIdle() { _ = h.closeAfter(hookLinger) } // Closing a descriptor ends the link whatever it returns.

func (h *Hook) closeAfter(idle time.Duration) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.neededAt) < idle {
		return nil
	}
	for _, l := range h.links {
		err = errors.Join(err, l.Close())
	}
	h.links = nil
	return err
}
