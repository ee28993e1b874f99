package tracer

import (
	"github.com/memphase/memphase/record"
)

// identify learns who a process is, after an attach or an exec. If it has ended,
// all that is left is comm, the kernel's short name for it.
func (p *process) identify(comm string) {
	p.Name, p.Rank = identify(p.PID, comm)
	if status, err := statusOf(p.PID); err == nil {
		p.Identity = record.Identity{UID: int(status.UIDs[0])}
	}
}

func (p *process) inheritIdentity(parent *process) {
	p.Name, p.Rank, p.Identity = parent.Name, parent.Rank, parent.Identity
	p.Identity.Worker = p.Rank != record.NoRank
}
