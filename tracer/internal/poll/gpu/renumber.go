package gpu

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/tracer/internal/nvml"
)

// A pod, a container or Slurm hides some of the machine's GPUs from a job, and CUDA numbers the rest
// from 0 in the same order. No variable need tell of that. So the GPUs that NVML lists the process on decide.

// A claim is a device of a process, and the position among NVML's GPUs that it has if none is hidden.
type claim struct{ device, position int }

// An arrangement has the true position of each of some claims.
type arrangement []int

// renumber corrects the UUIDs that a process's variables give to the devices on which it has memory.
// A UUID becomes "" if the device could be one of several GPUs.
func (u user) renumber(gpus []nvml.GPU, devices []int, uuids []string) []string {
	var claims []claim
	for _, device := range devices {
		if device >= len(uuids) || uuids[device] == "" {
			return uuids
		}
		claims = append(claims, claim{device, slices.IndexFunc(gpus, func(gpu nvml.GPU) bool { return gpu.UUID == uuids[device] })})
	}
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.position, b.position) })
	var listed []int
	for i := range gpus {
		if _, ok := u.listedOn(&gpus[i]); ok {
			listed = append(listed, i)
		}
	}
	possible := arrange(claims, listed, -1, -1)
	if possible == nil {
		return uuids
	}

	// No sign is sure: NVML's answer is old at a failure, and managed memory need not be on the GPU.
	hasRoom := func(c claim, at int) bool {
		listing, _ := u.listedOn(&gpus[at])
		return listing.Bytes == nvml.Unknown || listing.Bytes >= u.traced[c.device]
	}
	isAsBefore := func(c claim, at int) bool {
		last, ok := u.lastReading(&gpus[at])
		return ok && last.Device == c.device
	}
	hidesNone := func(c claim, at int) bool { return c.position == at }
	for _, sign := range []func(claim, int) bool{hasRoom, isAsBefore, hidesNone} {
		possible = preferring(possible, claims, sign)
	}

	uuids = slices.Clone(uuids)
	for i, c := range claims {
		uuids[c.device] = gpus[possible[0][i]].UUID
		if slices.ContainsFunc(possible, func(a arrangement) bool { return a[i] != possible[0][i] }) {
			uuids[c.device] = ""
		}
	}
	return uuids
}

// arrange returns all the ways to put claims on the listed positions, after a claim of some position that was put at another.
// Hidden GPUs can only widen the gap between two claims, and a listed GPU is not hidden.
func arrange(claims []claim, listed []int, claimed, put int) (all []arrangement) {
	if len(claims) == 0 {
		return []arrangement{nil}
	}
	gap := claims[0].position - claimed
	for i, at := range listed[:min(gap, len(listed))] {
		if at-put < gap {
			continue
		}
		for _, rest := range arrange(claims[1:], listed[i+1:], claims[0].position, at) {
			all = append(all, append(arrangement{at}, rest...))
		}
	}
	return all
}

// preferring returns the arrangements in which all claims show a sign, or every arrangement if there is no such one.
func preferring(possible []arrangement, claims []claim, sign func(c claim, at int) bool) []arrangement {
	preferred := slices.DeleteFunc(slices.Clone(possible), func(a arrangement) bool {
		return !slices.EqualFunc(claims, a, sign)
	})
	if len(preferred) == 0 {
		return possible
	}
	return preferred
}
