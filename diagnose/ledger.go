package diagnose

import (
	"time"

	"github.com/memphase/memphase/record"
)

// Lines that only ledgers have.
const (
	// Unexplained is the total less all other lines, and the only line that is a remainder.
	Unexplained = "unexplained"
	// SinceScan is by how much RSS has moved since an RSS scan that is old.
	SinceScan = "since-census"
	// Context is what a process held on a GPU after its first step, through no call that allocates.
	Context = "context"
)

// The figures that split a GPU's cache by what empty_cache would do with it.
const (
	Returnable = "returnable_bytes"
	Fragments  = "fragment_bytes"
	// Undecided is one or the other: it lies in segments from before the attach, or in private pools.
	Undecided = "undecided_bytes"
	// ImportedBytes are another process's, and not in the total.
	ImportedBytes = "imported_bytes"
)

// XLAPool is the figure for the part of cuda-driver that JAX's allocator has reserved. What lies in it is unseen.
const XLAPool = "xla_pool_bytes"

// A Ledger explains a total from the kernel or from NVML.
type Ledger struct {
	Scope record.Scope
	// Subject is the UUID of a GPU, or the path of a cgroup.
	Subject string
	Device  int
	// Time is when the lines were taken.
	Time time.Time
	// Age is set if the measurement is from long before the end of the last step, and says how long.
	Age time.Duration
	// Lines add up to Total, unless its Bytes are record.Unknown.
	Total Line
	Lines []Line
	// Since is the time from which growth is counted, or zero if it is not.
	Since   time.Time
	Figures record.Amounts
	// Note is the reading's own, and says why it is partial.
	Note string
}

// A Line is a part of a ledger.
type Line struct {
	User
	Bytes, Growth int64
}

// A User is what a line of a ledger or a post-mortem is about: a process, or a kind of memory.
type User struct {
	// Name is the program if IsProcess is set. A process is identified by its PID alone, as its name can change.
	Name      string
	IsProcess bool
	PID       int
}

// ProcessUser returns the user that is a process.
func ProcessUser(pid int, name string) User { return User{Name: name, IsProcess: true, PID: pid} }

// Is reports whether two users are the same.
func (u User) Is(other User) bool {
	if u.IsProcess && other.IsProcess {
		return u.PID == other.PID
	}
	return u == other
}

// Label returns the name under which recordings and reports list a user.
func (u User) Label() string {
	if u.IsProcess {
		return record.ProcessLine(u.PID, u.Name)
	}
	return u.Name
}

// A SharedLedger is the ledger of a GPU or a cgroup.
type SharedLedger struct {
	Ledger
	Host string
}

// MergeLedgers returns one ledger for each GPU, and then one for each cgroup. Of several
// ledgers of the same thing, it keeps the first that has the most lines.
func MergeLedgers(all []SharedLedger) (merged []SharedLedger) {
	type key struct{ host, subject string }
	index := make(map[key]int)
	for _, scope := range []record.Scope{record.DeviceScope, record.CgroupScope} {
		for _, l := range all {
			if l.Scope != scope {
				continue
			}
			k := key{l.Host, l.Subject}
			if i, seen := index[k]; !seen {
				index[k] = len(merged)
				merged = append(merged, l)
			} else if len(l.Lines) > len(merged[i].Lines) {
				merged[i] = l
			}
		}
	}
	return merged
}
