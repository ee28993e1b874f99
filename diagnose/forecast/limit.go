// Package forecast says when leaks will have filled a GPU, a cgroup or /dev/shm, and which processes are near a limit.
//
// It goes by readings, which a report lacks, so it takes analyses.
package forecast

import (
	"iter"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// A limit is a GPU or a cgroup, as one reading saw it.
type limit struct {
	host string
	*observed.Reading
}

// limits has each GPU and cgroup once.
type limits map[limitKey]*limit

type limitKey struct {
	scope         record.Scope
	host, subject string
}

// limitsAt returns the limits as they were at some time, or as they were last seen if the time is zero.
func limitsAt(at time.Time, analyses ...*diagnose.Analysis) limits {
	all := make(limits)
	for p := range processesOf(analyses) {
		for _, s := range slices.Concat(p.Observed.Readings.Of(record.DeviceScope), p.Observed.Readings.Of(record.CgroupScope)) {
			reading := s.Last()
			if !at.IsZero() {
				reading = s.At(at)
			}
			if key := (limitKey{reading.Scope, p.Host, reading.Subject}); all[key] == nil || reading.Time.After(all[key].Time) {
				all[key] = &limit{p.Host, reading}
			}
		}
	}
	return all
}

func processesOf(analyses []*diagnose.Analysis) iter.Seq[diagnose.AnalyzedProcess] {
	return func(yield func(diagnose.AnalyzedProcess) bool) {
		for _, a := range analyses {
			for p := range a.All() {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// over returns the limit over a pool of a process, or nil.
func (all limits) over(p diagnose.AnalyzedProcess, pool record.Pool) (found *limit) {
	if pool.Layer.IsOnDevice() {
		return all[limitKey{record.DeviceScope, p.Host, p.Observed.GPUOf(pool)}]
	}
	for _, l := range all {
		_, member := l.Processes.Of(p.PID)
		// A process that has moved is still in the last reading of its old cgroup.
		if member && l.Scope == record.CgroupScope && l.host == p.Host && (found == nil || l.Time.After(found.Time)) {
			found = l
		}
	}
	return found
}

// room returns what can still be had under the limit, or on the machine if that is less.
// A cgroup's file cache counts as room, for the kernel drops it before it kills.
func (l *limit) room() (room int64, known bool) {
	size, used := l.Figures[record.Limit], l.Total+max(0, l.Figures[record.Reserved])
	if l.Scope == record.CgroupScope {
		used -= l.Lines[record.Files]
	}
	room, known = max(0, size-used), size > 0 && l.Total != record.Unknown
	if available, ok := l.Figures[record.Available]; ok && (!known || available < room) {
		return available, true
	}
	return room, known
}

// uses reports whether a process has memory under the limit.
func (l *limit) uses(p diagnose.AnalyzedProcess) bool {
	if p.Host != l.host {
		return false
	}
	_, listed := l.Processes.Of(p.PID)
	return listed || slices.ContainsFunc(p.Observed.Readings.Of(record.GPUScope), func(s observed.Series) bool { return s[0].Subject == l.Subject })
}

// NearLimit returns the running processes whose GPU or cgroup is nearly full, each with the least room that is left.
func NearLimit(analyses ...*diagnose.Analysis) map[record.ProcessID]int64 {
	rooms := make(map[record.ProcessID]int64)
	for _, l := range limitsAt(time.Time{}, analyses...) {
		room, known := l.room()
		if !known || !record.IsNearLimit(l.Total, l.Total+room) {
			continue
		}
		for p := range processesOf(analyses) {
			if least, seen := rooms[p.ID]; p.Ending == "" && l.uses(p) && (!seen || room < least) {
				rooms[p.ID] = room
			}
		}
	}
	return rooms
}
