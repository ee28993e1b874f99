package bpf

import "github.com/cilium/ebpf"

// FaultHooks returns the programs that see page faults.
func (p *KernelPrograms) FaultHooks() []*ebpf.Program {
	return []*ebpf.Program{p.PageFault, p.PageFaultInCall}
}
