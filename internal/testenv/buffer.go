package testenv

import (
	"strings"
	"sync"
)

// A Buffer keeps output, and can be read while a process or another goroutine writes to it.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Contains reports whether text has been written.
func (b *Buffer) Contains(text string) bool { return strings.Contains(b.String(), text) }
