// Package bpf holds the compiled kernel side and its generated bindings.
package bpf

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// HostPool is the pool of CPU tensors. Lower ones are GPUs.
const HostPool = uint32(len(KernelProcess{}.Reserved))

// View returns an event as a T, without a copy. It returns nil if the event is too short.
func View[T any](event []byte) *T {
	if uintptr(len(event)) < unsafe.Sizeof(*new(T)) {
		return nil
	}
	return (*T)(unsafe.Pointer(unsafe.SliceData(event)))
}

// String returns the text of a C array.
func String(chars []int8) string {
	return unix.ByteSliceToString(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(chars))), len(chars)))
}
