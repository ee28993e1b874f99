//go:build cgo

package nvml

import (
	"maps"
	"math"
	"slices"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/memphase/memphase/internal/proc"
)

type identity struct{ uuid, name string }

func identify(device gonvml.Device) (identity, gonvml.Return) {
	uuid, ret := device.GetUUID()
	if ret != gonvml.SUCCESS {
		return identity{}, ret
	}
	id := identity{uuid: uuid}
	if name, ret := device.GetName(); ret == gonvml.SUCCESS {
		id.name = name
	}
	return id, gonvml.SUCCESS
}

// unread returns a GPU with no figures.
func (id identity) unread(note string) GPU {
	return GPU{UUID: id.uuid, Name: id.name, Total: Unknown, Used: Unknown, Reserved: Unknown, Note: note}
}

// readDevice returns a physical device, or its MIG instances.
func readDevice(device gonvml.Device, id identity) []GPU {
	if mode, _, ret := device.GetMigMode(); ret != gonvml.SUCCESS || mode != gonvml.DEVICE_MIG_ENABLE {
		return []GPU{read(device, id)}
	}
	if instances := readInstances(device); len(instances) > 0 {
		return instances
	}
	// A job can use only an instance, so the whole device's figures would mislead.
	gpu := id.unread("MIG is on, and no instance can be read")
	gpu.MIG = true
	return []GPU{gpu}
}

func readInstances(device gonvml.Device) []GPU {
	slots, ret := device.GetMaxMigDeviceCount()
	if ret != gonvml.SUCCESS {
		return nil
	}
	var gpus []GPU
	owners := map[int]string{} // the first UUID in each GPU instance
	for slot := range slots {
		instance, ret := device.GetMigDeviceHandleByIndex(slot)
		if ret != gonvml.SUCCESS {
			continue // empty, or another container's
		}
		id, ret := identify(instance)
		if ret != gonvml.SUCCESS {
			continue
		}
		gpu := read(instance, id)
		gpu.MIG = true
		if part, ret := instance.GetGpuInstanceId(); ret == gonvml.SUCCESS {
			if owner, shared := owners[part]; shared {
				gpu.note("its memory is that of " + owner)
			} else {
				owners[part] = id.uuid
			}
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

func read(device gonvml.Device, id identity) GPU {
	gpu := id.unread("")
	gpu.readMemory(device)
	gpu.readProcesses(device)
	return gpu
}

func (g *GPU) readMemory(device gonvml.Device) {
	if memory, ret := device.GetMemoryInfo_v2(); ret == gonvml.SUCCESS {
		g.Total, g.Used, g.Reserved = figure(memory.Total), figure(memory.Used), figure(memory.Reserved)
	} else if memory, ret := device.GetMemoryInfo(); ret == gonvml.SUCCESS {
		g.Total, g.Used = figure(memory.Total), figure(memory.Used)
	} else if total, _, err := proc.MachineMemory(); ret == gonvml.ERROR_NOT_SUPPORTED && err == nil {
		g.Total, g.Unified = total, true
		g.note("this GPU has no memory of its own, and shares the host's")
		return
	} else {
		g.note("memory unknown: " + explain(ret))
		return
	}
	// Some drivers subtract the reserved part from less than that, and wrap around.
	if g.Used == Unknown || g.Total != Unknown && g.Used > g.Total {
		g.Used = Unknown
		g.note("the driver gives no usable figure for the memory in use")
	}
}

func (g *GPU) readProcesses(device gonvml.Device) {
	compute, ret := device.GetComputeRunningProcesses()
	if ret != gonvml.SUCCESS {
		g.note("processes unknown: " + explain(ret))
		return
	}
	graphics := g.optional("graphics", device.GetGraphicsRunningProcesses)
	clients := g.optional("MPS", device.GetMPSComputeRunningProcesses)
	g.MPS = len(clients) > 0
	if g.MPS {
		g.note("MPS is on: the server's figure may include its clients'")
	}

	held := map[int]int64{}
	for _, info := range slices.Concat(compute, graphics, clients) {
		if info.Pid == 0 || info.Pid > math.MaxInt32 {
			continue // outside this PID namespace
		}
		// Each list gives the process's whole use, so they must not be added up.
		pid, bytes := int(info.Pid), figure(info.UsedGpuMemory)
		if before, seen := held[pid]; !seen || bytes > before {
			held[pid] = bytes
		}
	}

	var sum int64
	for _, bytes := range held {
		sum += max(bytes, 0)
	}
	for _, pid := range slices.Sorted(maps.Keys(held)) {
		bytes := held[pid]
		// In a container some drivers say 0, so believe it only if nothing is left over.
		if bytes == 0 && sum != g.Used || g.Total != Unknown && bytes > g.Total {
			bytes = Unknown
		}
		g.Processes = append(g.Processes, Process{PID: pid, Bytes: bytes})
	}
	if slices.ContainsFunc(g.Processes, func(p Process) bool { return p.Bytes == Unknown }) {
		g.note("the driver gives no figure for some processes")
	}
}

// optional reads a list of processes that not every driver and GPU has.
func (g *GPU) optional(kind string, list func() ([]gonvml.ProcessInfo, gonvml.Return)) []gonvml.ProcessInfo {
	infos, ret := list()
	if ret != gonvml.SUCCESS && ret != gonvml.ERROR_NOT_SUPPORTED && ret != gonvml.ERROR_FUNCTION_NOT_FOUND {
		g.note(kind + " processes unknown: " + explain(ret))
	}
	return infos
}

func (g *GPU) note(text string) {
	if g.Note != "" {
		g.Note += "; "
	}
	g.Note += text
}

// figure turns VALUE_NOT_AVAILABLE, a -1 in an unsigned field, into Unknown.
func figure(bytes uint64) int64 {
	if bytes > math.MaxInt64 {
		return Unknown
	}
	return int64(bytes)
}
