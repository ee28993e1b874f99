package gpu

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/nvml"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Process is what the poller knows and remembers of one process.
type Process struct {
	*tracee.Process
	Table *alloctable.Table
	// HasDriver reports whether the process has loaded CUDA, and Failures how often it has run out of memory.
	HasDriver func() bool
	Failures  func() int

	// last holds the latest readings, by scope and UUID. Only changes are recorded.
	last       map[[2]string]record.Reading
	gaps       gapFilter
	numberings numberingWatch
	// listed is set if NVML's last answer had the process, and answered is its activity before that answer.
	listed   bool
	answered activity
	// note is the one among the process's notes that says why NVML gives no answer.
	note string
}

// A user is a traced process that has loaded CUDA, as it was at one moment.
type user struct {
	*Process
	// hostPID is what most drivers know it by, even in a container.
	hostPID int
	// traced is what the allocation table says that it has on each device, unless it is nil.
	traced   map[int]int64
	activity activity
}

// activity changes when a process turns to a GPU, even if it gets no memory there.
type activity struct {
	// loaded tells the activity of any user from the zero value.
	loaded                      bool
	contexts, devices, failures int
}

// holdsGPU reports whether a process has memory on a GPU, by the allocation table or by NVML's last answer.
func (u user) holdsGPU() bool {
	for _, bytes := range u.traced {
		if bytes > 0 {
			return true
		}
	}
	return u.traced == nil || u.listed
}

// mayHoldGPU reports whether only NVML can tell: a context, or memory from before the attach, is in no table.
func (u user) mayHoldGPU() bool {
	// NVIDIA's tools may load libcuda too, and they are what resets a GPU.
	return u.activity != u.answered && !u.CannotUseGPU && !strings.HasPrefix(u.Name, "nvidia-")
}

// addReading records a reading, unless it says the same as the last of its kind.
func (p *Process) addReading(now time.Time, r record.Reading) {
	key := [2]string{string(r.Scope), cmp.Or(r.Subject, string(rune(r.Device)))}
	if reflect.DeepEqual(p.last[key], r) {
		return
	}
	if p.last == nil {
		p.last = make(map[[2]string]record.Reading)
	}
	p.last[key] = r
	r.Time = now
	p.Readings = append(p.Readings, r)
}

// listedOn returns what a GPU says that the process holds.
func (u user) listedOn(gpu *nvml.GPU) (nvml.Process, bool) {
	for _, pid := range []int{u.hostPID, u.PID} {
		if i := slices.IndexFunc(gpu.Processes, func(p nvml.Process) bool { return p.PID == pid }); i >= 0 && pid != 0 {
			return gpu.Processes[i], true
		}
	}
	return nvml.Process{}, false
}

// A placement joins a process's index for a GPU with the GPU itself. Either may be unknown.
type placement struct {
	device int
	gpu    *nvml.GPU
	// traced is unknown if it cannot be said which of the process's memory is here.
	traced int64
}

// locate finds a process's GPUs. What NVML lists counts for more than its
// environment, which Python code often changes out of sight.
func (u user) locate(gpus []nvml.GPU) (found []placement) {
	var listed []*nvml.GPU
	for i := range gpus {
		if _, ok := u.listedOn(&gpus[i]); ok {
			listed = append(listed, &gpus[i])
		}
	}
	devices := slices.DeleteFunc(slices.Sorted(maps.Keys(u.traced)), func(device int) bool { return device == record.NoDevice })
	if len(listed) == 1 && len(devices) <= 1 {
		devices = append(devices, record.NoDevice)
		var traced int64
		for _, bytes := range u.traced {
			traced += bytes
		}
		return []placement{{devices[0], listed[0], traced}}
	}

	uuids := u.renumber(gpus, devices, u.numberings.uuids(gpus))
	var elsewhere int64
	for _, device := range devices {
		on := placement{device: device, traced: u.traced[device]}
		named := func(gpu *nvml.GPU) bool {
			return device < len(uuids) && uuids[device] != "" && gpu.UUID == uuids[device]
		}
		if i := slices.IndexFunc(listed, named); i >= 0 {
			on.gpu, listed = listed[i], slices.Delete(slices.Clone(listed), i, i+1)
		} else {
			elsewhere = record.Unknown
			// Under MPS, or from another PID namespace, it may be listed nowhere.
			for i := range gpus {
				if len(listed) == 0 && named(&gpus[i]) {
					on.gpu = &gpus[i]
				}
			}
		}
		found = append(found, on)
	}
	for _, gpu := range listed {
		found = append(found, placement{record.NoDevice, gpu, elsewhere})
	}
	return found
}

// boundPools sets NVML's figures against the allocation table, which finds an engine that has slept since
// before the attach. It brings u.traced up to date.
func (u user) boundPools(gpus []nvml.GPU) {
	if now, _ := u.Table.OnDevice(); u.traced == nil || !maps.Equal(now, u.traced) {
		return
	}
	for _, on := range u.locate(gpus) {
		if total := u.reading(on).Total; total != record.Unknown && on.traced != record.Unknown {
			u.Table.Cache.Bound(on.device, on.traced-total)
		}
	}
	now, _ := u.Table.OnDevice()
	maps.Copy(u.traced, now)
}

func (u user) reading(on placement) record.Reading {
	r := record.Reading{Scope: record.GPUScope, Device: on.device, Total: record.Unknown, Lines: record.Amounts{record.Traced: on.traced}}
	if on.gpu == nil {
		r.Note = "it is not known which of NVML's GPUs this is"
		return r
	}
	r.Subject = on.gpu.UUID
	switch listing, ok := u.listedOn(on.gpu); {
	case !ok:
		r.Note = cmp.Or(on.gpu.Note, "NVML does not list the process")
	case listing.Bytes == nvml.Unknown:
		r.Note = cmp.Or(on.gpu.Note, "NVML has no figure for the process")
	default:
		r.Total = listing.Bytes
	}
	return r
}

const untraced = "untraced"

func deviceReading(gpu *nvml.GPU, users []user) record.Reading {
	r := record.Reading{
		Scope: record.DeviceScope, Subject: gpu.UUID, Device: record.NoDevice, Total: gpu.Used, Note: gpu.Note,
		Lines: make(record.Amounts), Figures: record.Amounts{record.Limit: gpu.Total, record.Reserved: gpu.Reserved},
	}
	for _, listing := range gpu.Processes {
		name := record.ProcessLine(listing.PID, untraced)
		for _, u := range users {
			if own, _ := u.listedOn(gpu); own == listing {
				name = record.ProcessLine(u.PID, u.Name)
			}
		}
		r.Lines[name] = listing.Bytes
	}
	return r
}

// lastReading returns the latest ledger of a user on a GPU, if it has one.
func (u user) lastReading(gpu *nvml.GPU) (record.Reading, bool) {
	r, ok := u.last[[2]string{string(record.GPUScope), gpu.UUID}]
	return r, ok
}

// placedOn counts the users whose index for a GPU is known. After an attach, that takes an allocation.
func placedOn(gpu *nvml.GPU, users []user) (n int) {
	for _, u := range users {
		if last, ok := u.lastReading(gpu); ok && last.Device != record.NoDevice {
			n++
		}
	}
	return n
}
