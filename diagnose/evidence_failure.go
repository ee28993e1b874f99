package diagnose

import (
	"time"

	"github.com/memphase/memphase/record"
)

// This file has the facts about limits, failures and shared memory.

// A ProcessName is a process that a fact mentions. Its PID is zero outside memphase's PID namespace.
type ProcessName struct {
	PID  int    `cbor:"pid"`
	Name string `cbor:"name"`
}

// Limits and failures.
type (
	// NearLimit says that a limit was nearly reached.
	NearLimit struct {
		Scope   record.Scope `cbor:"scope"`
		Subject string       `cbor:"subject"`
		Device  int          `cbor:"device"`
		Percent int64        `cbor:"percent"`
	}
	// PresentAtFailure says that the memory was in use when a process ran out.
	PresentAtFailure struct {
		// Missing is zero if it is not known by how much the allocation fell short.
		Missing int64 `cbor:"missing"`
		// Other is nil if the finding's own process failed.
		Other *ProcessName `cbor:"other"`
	}
	// Failure says that an allocation failed, or the process was killed.
	Failure struct {
		FailureKind record.FailureKind `cbor:"trouble"`
		Step        int64              `cbor:"step"`
		Count       int                `cbor:"count"`
		Sender      ProcessName        `cbor:"sender"`
	}
	// LimitUsage says that so much of the limit was in use at the failure.
	LimitUsage struct {
		Scope   record.Scope `cbor:"scope"`
		Subject string       `cbor:"subject"`
		Device  int          `cbor:"device"`
		// Used includes FileCache.
		Used      int64 `cbor:"used"`
		FileCache int64 `cbor:"file_cache"`
		Limit     int64 `cbor:"limit"`
	}
	// PeakBefore says that a layer was higher or lower at the failure than at the peak of the step before.
	PeakBefore struct {
		Layer  record.Layer `cbor:"layer"`
		Bytes  int64        `cbor:"bytes"`
		Before int64        `cbor:"before"`
	}
	// AllocatorTotals are PyTorch's own at the failure.
	AllocatorTotals struct {
		Allocated int64 `cbor:"allocated"`
		Cache     int64 `cbor:"cache"`
	}
	// FailedInPause says that tensors were not being watched at the failure.
	FailedInPause struct{}
	// LateOptimizerState says that no step had yet run beside some of the optimizer's state.
	LateOptimizerState struct {
		Bytes int64  `cbor:"bytes"`
		Place string `cbor:"place"`
	}
	// SmallVictim says that the process that was killed had little memory.
	SmallVictim struct{}
	// Outcome says that the process recovered from a failed allocation, ended, or has done neither.
	Outcome struct {
		Recovered bool          `cbor:"recovered"`
		Ending    record.Ending `cbor:"ending"`
		Status    int           `cbor:"status"`
	}
	// ParentFailed says that the parent of the process failed soon afterwards.
	ParentFailed struct{}
)

// Shared memory.
type (
	// FilesLeft says that files outlived the process that made them.
	FilesLeft struct {
		Count   int    `cbor:"count"`
		Example string `cbor:"example"`
	}
	// UnlinkedFromOutside says that a process outside the job removed a file, and maybe more.
	UnlinkedFromOutside struct {
		By   ProcessName `cbor:"by"`
		File string      `cbor:"file"`
		Time time.Time   `cbor:"time"`
		Step int64       `cbor:"step"`
		More int         `cbor:"more"`
	}
	// StillMapped says that processes of the job were using the file at the time.
	StillMapped struct {
		Users []ProcessName `cbor:"users"`
	}
	// UnlinkFailed says that the job then failed to remove the file itself.
	UnlinkFailed struct {
		Count int `cbor:"count"`
		Errno int `cbor:"errno"`
		// Died is the PID of a user of the file that failed at about that time, or zero.
		Died int `cbor:"died"`
	}
)
