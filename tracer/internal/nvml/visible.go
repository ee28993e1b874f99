package nvml

import (
	"slices"
	"strconv"
	"strings"
)

// Visible returns the UUID of each CUDA ordinal of a process, given the result
// of [Library.Read] and the process's CUDA_VISIBLE_DEVICES (nil if unset) and
// CUDA_DEVICE_ORDER. A UUID is "" where it cannot be known.
func Visible(gpus []GPU, visibleDevices *string, deviceOrder string) []string {
	indexed := byIndex(gpus, deviceOrder)
	if visibleDevices == nil {
		return indexed
	}

	var uuids []string
	for entry := range strings.SplitSeq(*visibleDevices, ",") {
		uuid, ok := resolve(strings.TrimSpace(entry), gpus, indexed)
		if !ok {
			break // CUDA keeps the entries before an invalid one
		}
		if uuid != "" && slices.Contains(uuids, uuid) {
			return nil // and refuses a list that names a device twice
		}
		uuids = append(uuids, uuid)
	}
	return uuids
}

// byIndex returns the UUID that each index in CUDA_VISIBLE_DEVICES stands for.
func byIndex(gpus []GPU, deviceOrder string) []string {
	uuids := make([]string, len(gpus))
	for i, gpu := range gpus {
		// NVML goes by PCI bus. CUDA puts the fastest first, and breaks ties by bus.
		reordered := deviceOrder != "PCI_BUS_ID" && (gpu.Name == "" || gpu.Name != gpus[0].Name)
		if len(gpus) > 1 && (reordered || gpu.MIG || gpu.MPS || gpu.UUID == "") {
			return make([]string, len(gpus))
		}
		uuids[i] = gpu.UUID
	}
	return uuids
}

// resolve reports whether CUDA may accept an entry, and the UUID if it is known.
func resolve(entry string, gpus []GPU, indexed []string) (uuid string, ok bool) {
	if strings.HasPrefix(entry, "GPU-") || strings.HasPrefix(entry, "MIG-") {
		return byPrefix(entry, gpus)
	}
	// Like strtoul, CUDA stops at the first character that is not a digit.
	digits := entry[:len(entry)-len(strings.TrimLeft(entry, "0123456789"))]
	index, err := strconv.Atoi(digits)
	if err != nil || index >= len(indexed) {
		return "", false
	}
	return indexed[index], true
}

func byPrefix(prefix string, gpus []GPU) (uuid string, ok bool) {
	for _, gpu := range gpus {
		if !strings.HasPrefix(gpu.UUID, prefix) {
			continue
		}
		if uuid != "" {
			return "", false // ambiguous
		}
		uuid = gpu.UUID
	}
	// The entry may name what is not listed: a divided device, a hidden
	// instance, or a device that does not answer.
	return uuid, uuid != "" || slices.ContainsFunc(gpus, func(g GPU) bool { return g.MIG || g.UUID == "" })
}
