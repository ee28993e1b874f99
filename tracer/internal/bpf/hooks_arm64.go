package bpf

import "github.com/cilium/ebpf"

// FaultHooks returns no program, for arm64 has no tracepoint for page faults.
func (*KernelPrograms) FaultHooks() []*ebpf.Program { return nil }
