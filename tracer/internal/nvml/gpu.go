// Package nvml asks NVIDIA's management library about the memory of each GPU,
// and of every process on it.
//
// A figure is right or it is [Unknown]. A driver that is absent, old or broken
// gives an error or a note, and never ends the process.
package nvml

// Unknown stands for a number of bytes that NVML cannot give.
const Unknown = -1

// GPU is a device, or one MIG instance of a device.
type GPU struct {
	// UUID and Name are empty if the device has never answered.
	UUID, Name string
	// Used excludes Reserved, which the driver keeps for itself. An old driver
	// does not tell them apart: Reserved is then Unknown, and Used includes it.
	Total, Used, Reserved int64
	// Processes holds the compute, graphics and MPS clients, in order of PID.
	Processes []Process
	// Note says why figures are unknown or partial.
	Note string
	// MIG is set for an instance, and for a divided device that shows none.
	MIG bool
	// Unified is set for a GPU with no memory of its own, such as a GB10. Its Total is the host's, and Used is Unknown.
	Unified bool
	// MPS is set while an MPS server has clients on the device.
	MPS bool
}

// Process is all that one process holds on a GPU, its context included.
type Process struct {
	// PID is in the caller's PID namespace or the host's, depending on the driver.
	PID int
	// Bytes may be Unknown.
	Bytes int64
}
