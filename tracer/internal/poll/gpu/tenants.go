package gpu

import (
	"slices"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/nvml"
)

// A Tenant is a traced process that uses some GPU, with its own index for that GPU.
type Tenant struct {
	Process record.ProcessID
	Device  int
}

// AtFailure adds to a failure what is known of the GPU that a process has by some index, and returns
// the tenants of the GPU. The process that failed need not be among them. It needs the lock.
func (r *Poller) AtFailure(s *record.PressureEvent, failed *Process, index int) []Tenant {
	users := r.users()
	awaitFirstNumberings(users)
	if i := slices.IndexFunc(users, func(u user) bool { return u.Process == failed }); i >= 0 {
		u := &users[i]
		// Its first request may be the one that fails, so the GPU needs an entry in any case.
		u.traced, _ = u.Table.OnDevice()
		u.traced[index] += 0
		if placements := u.locate(r.gpus); len(placements) > 0 {
			at := max(0, slices.IndexFunc(placements, func(on placement) bool { return on.device == index }))
			if gpu := placements[at].gpu; gpu != nil {
				return r.apportion(s, gpu, users)
			}
		}
	}
	return tenantsByIndex(failed, index, users)
}

// tenantsByIndex does without NVML. Processes that number their GPUs alike mean the same by an index,
// unless a container or a scheduler has given them different GPUs.
func tenantsByIndex(failed *Process, index int, users []user) (tenants []Tenant) {
	numbering := failed.numberings.numbering
	for _, u := range users {
		traced, _ := u.Table.OnDevice()
		sameGPUs := u.Identity.ContainerID == failed.Identity.ContainerID && u.Identity.Allocation == failed.Identity.Allocation
		if u.Process != failed && sameGPUs && traced[index] > 0 && numbering.known && u.numberings.numbering == numbering {
			tenants = append(tenants, Tenant{u.ID, index})
		}
	}
	return tenants
}

// apportion adds to s what each process uses of a GPU, and returns the traced ones.
// NVML's last answer is brought up to date from the allocation tables, which are exact at any instant.
func (r *Poller) apportion(s *record.PressureEvent, gpu *nvml.GPU, users []user) (tenants []Tenant) {
	then := r.byUUID[gpu.UUID].reading
	s.Subject, s.Users = gpu.UUID, make(record.Amounts)
	if gpu.Total != nvml.Unknown && gpu.Used != nvml.Unknown {
		s.Used, s.Limit = gpu.Used, gpu.Total-max(0, gpu.Reserved)
	}
	for _, listing := range gpu.Processes {
		if line := record.ProcessLine(listing.PID, untraced); then.Lines[line] > 0 {
			s.Users[line] = listing.Bytes
		} else if !slices.ContainsFunc(users, func(u user) bool { own, _ := u.listedOn(gpu); return own == listing }) {
			// It has ended since.
			s.Used -= max(0, listing.Bytes)
		}
	}
	for _, u := range users {
		if u.traced == nil {
			u.traced, _ = u.Table.OnDevice()
		}
		for _, on := range u.locate(r.gpus) {
			if on.gpu == nil || on.gpu.UUID != gpu.UUID {
				continue
			}
			last, _ := u.lastReading(gpu)
			before, now := last.Lines[record.Traced], max(0, on.traced)
			if listing, ok := u.listedOn(gpu); ok && listing.Bytes != nvml.Unknown {
				now, before = now+max(0, last.Total-max(0, before)), listing.Bytes
			}
			s.Users[record.ProcessLine(u.PID, u.Name)], s.Used = now, s.Used+now-max(0, before)
			tenants = append(tenants, Tenant{u.ID, on.device})
		}
	}
	if gpu.Unified {
		addHost(s)
	}
	s.Used = min(max(s.Used, 0), s.Limit)
	return tenants
}

// addHost makes the host's memory the limit, as it is for a GPU that has none of its own.
func addHost(s *record.PressureEvent) {
	total, available, err := proc.MachineMemory()
	if err != nil {
		return
	}
	var onGPU int64
	for _, bytes := range s.Users {
		onGPU += bytes
	}
	s.Used, s.Limit = max(total-available, onGPU), total
	s.Users[record.RestOfHost] = s.Used - onGPU
}
