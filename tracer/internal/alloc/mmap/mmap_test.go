package mmap

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
)

func TestUseOfMapping(t *testing.T) {
	const anonymous, writable = unix.MAP_ANONYMOUS | unix.MAP_PRIVATE, unix.PROT_READ | unix.PROT_WRITE
	for _, c := range []struct {
		name   string
		caller probe.Role
		event  bpf.KernelMemoryEvent
		want   alloctable.Use
	}{
		{"a file", probe.Glibc, bpf.KernelMemoryEvent{Flags: unix.MAP_PRIVATE, Protection: writable}, alloctable.Other},
		{"a thread's stack", probe.Glibc, bpf.KernelMemoryEvent{Flags: anonymous | unix.MAP_STACK}, alloctable.ThreadStack},
		{"an arena of glibc's", probe.Glibc, bpf.KernelMemoryEvent{Flags: anonymous}, alloctable.Other},
		{"a large block", probe.Glibc, bpf.KernelMemoryEvent{Flags: anonymous, Protection: writable}, alloctable.MallocBlock},
		{"jemalloc's", probe.Malloc, bpf.KernelMemoryEvent{Flags: anonymous, Protection: writable}, alloctable.AllocatorPool},
		{"the driver's", probe.AnyCode, bpf.KernelMemoryEvent{Flags: anonymous, Protection: writable, InDriver: true}, alloctable.Reservation},
		{"an arena of Python's", probe.Interpreter, bpf.KernelMemoryEvent{Flags: anonymous, Protection: writable, Size: 1 << 20}, alloctable.PythonArena},
		{
			"Python's module mmap", probe.Interpreter,
			bpf.KernelMemoryEvent{Flags: unix.MAP_ANONYMOUS | unix.MAP_SHARED, Protection: writable, Size: 1 << 20}, alloctable.Plain,
		},
	} {
		if got := useOf(&c.event, c.caller, "3.12.1"); got != c.want {
			t.Errorf("%s has use %d, want %d", c.name, got, c.want)
		}
	}
}
