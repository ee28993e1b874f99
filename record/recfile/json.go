package recfile

import (
	"time"

	"github.com/memphase/memphase/record"
)

// These are the stored forms of the values in JSON columns. Every member is named by a tag,
// so no name in Go reaches the file. Where a form has the same fields as the model's type, the
// two convert, and a change to one does not compile without the other.

type storedIdentity struct {
	Job          string `json:"job,omitempty"`
	JobName      string `json:"job_name,omitempty"`
	Launcher     string `json:"launcher,omitempty"`
	Allocation   string `json:"allocation,omitempty"`
	Role         string `json:"role,omitempty"`
	RankFrom     string `json:"rank_from,omitempty"`
	WorldSize    int    `json:"world_size,omitempty"`
	Worker       bool   `json:"worker,omitempty"`
	UID          int    `json:"uid,omitempty"`
	InnerPID     int    `json:"inner_pid,omitempty"`
	ContainerID  string `json:"container_id,omitempty"`
	PodUID       string `json:"pod_uid,omitempty"`
	PodName      string `json:"pod_name,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
	TraceParent  string `json:"traceparent,omitempty"`
}

type storedUnlink struct {
	Time    time.Time `json:"time"`
	PID     int       `json:"pid"`
	Program string    `json:"program"`
	Outside bool      `json:"outside"`
	Errno   int       `json:"errno"`
}

type storedPressureEvent struct {
	FailureKind record.FailureKind `json:"trouble"`
	Scope       record.Scope       `json:"scope"`
	Subject     string             `json:"subject"`
	Used        int64              `json:"used"`
	Limit       int64              `json:"limit"`
	Users       record.Amounts     `json:"users"`
	PID         int                `json:"pid"`
	Name        string             `json:"name"`
	Count       int                `json:"count"`
	Wanted      int64              `json:"wanted"`
	Sender      int                `json:"sender"`
	Program     string             `json:"program"`
}

type storedLink struct {
	Text      string `json:"text"`
	Container string `json:"container,omitempty"`
	Length    int64  `json:"length,omitempty"`
	Limit     int64  `json:"limit,omitempty"`
	Type      string `json:"type,omitempty"`
	Own       bool   `json:"own,omitempty"`
}

type storedHolder struct {
	Kind  record.Hold  `json:"kind"`
	Path  []storedLink `json:"path,omitempty"`
	Scope string       `json:"scope,omitempty"`
	Cycle []string     `json:"cycle,omitempty"`
}

type storedHolding struct {
	storedHolder
	Pool    string        `json:"layer"`
	Device  int           `json:"device"`
	Role    record.Role   `json:"role"`
	Bytes   int64         `json:"bytes"`
	Blocks  int64         `json:"blocks"`
	Renewed bool          `json:"renewed,omitempty"`
	Shares  []storedShare `json:"shares"`
	Setter  *int64        `json:"setter,omitempty"`
	// An entry that has a Time is a breakdown, with Parts in place of a holder.
	Time  int64        `json:"time_ns,omitempty"`
	Parts []storedPart `json:"parts,omitempty"`
	// An entry that has a Tensor is a group of those, whose holder has the whole path.
	Tensor *storedTensor `json:"tensor,omitempty"`
}

type storedTensor struct {
	Sizes   []int64 `json:"sizes,omitempty"`
	DType   string  `json:"dtype"`
	SavedBy string  `json:"saved_by,omitempty"`
	Module  string  `json:"module,omitempty"`
}

type storedPart struct {
	storedHolder
	Role    record.Role `json:"role"`
	Bytes   int64       `json:"bytes"`
	Blocks  int64       `json:"blocks"`
	Unseen  int64       `json:"unseen,omitempty"`
	Foreign bool        `json:"foreign,omitempty"`
}

type storedShare struct {
	Stack  *int64 `json:"stack"`
	Bytes  int64  `json:"bytes"`
	Blocks int64  `json:"blocks"`
	First  int64  `json:"first_ns,omitempty"`
	Last   int64  `json:"last_ns,omitempty"`
}

type storedContainerSize struct {
	storedHolder
	Entries int64    `json:"entries"`
	Bytes   int64    `json:"bytes"`
	Types   []string `json:"types"`
}

type storedLevel struct {
	Pool   string `json:"layer"`
	Device int    `json:"device"`
	Bytes  int64  `json:"bytes"`
}

type storedLiveMemory struct {
	storedLevel
	Stack   *int64 `json:"stack"`
	Blocks  int64  `json:"blocks"`
	Since   int64  `json:"since_ns,omitempty"`
	Born    int64  `json:"born"`
	Latest  int64  `json:"latest_ns,omitempty"`
	FreedAt *int64 `json:"freed_at,omitempty"`
}

// encodeStack returns the id of a stack, or nil for a nil stack.
func encodeStack(tx *transaction, stack *record.Stack) *int64 {
	if stack == nil {
		return nil
	}
	return new(tx.ids.stack(tx, stack))
}

func decodeStack(interned *dictionary, id *int64) *record.Stack {
	if id == nil {
		return nil
	}
	return interned.stack(*id)
}

// encodeTime returns nanoseconds since 1970, or zero for the zero time.
func encodeTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func decodeTime(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
