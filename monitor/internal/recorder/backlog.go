package recorder

import (
	"maps"
	"slices"
	"unsafe"

	"github.com/memphase/memphase/record"
)

// A backlog is what waits to be written to a recording. The zero value is empty.
type backlog struct {
	// updates has one update for each process, in order of appearance, and index has their places.
	updates []record.Update
	index   map[record.ProcessID]int
	marks   map[markKey]record.Sent
	// digest, unless it is nil, rests on the updates and on all before them.
	digest []byte
	// bytes is about the memory that the updates take.
	bytes int
}

// A markKey tells delivery marks apart. A process has one for its endpoint, and one more,
// under a longer name, for the steps after each gap in its spans.
type markKey struct {
	endpoint string
	process  record.ProcessID
}

func (b *backlog) add(update record.Update) {
	i, known := b.index[update.Process.ID]
	if !known {
		if b.index == nil {
			b.index = make(map[record.ProcessID]int)
		}
		i = len(b.updates)
		b.updates, b.index[update.Process.ID] = append(b.updates, record.Update{}), i
	}
	u := &b.updates[i]
	if known {
		b.bytes -= stateBytes(u)
	}
	u.Extend(update)
	b.bytes += stateBytes(u) + historyBytes(&update)
}

func (b *backlog) mark(marks []record.Sent) {
	for _, mark := range marks {
		if b.marks == nil {
			b.marks = make(map[markKey]record.Sent)
		}
		b.marks[markKey{mark.Endpoint, mark.Process}] = mark
	}
}

func (b *backlog) sent() []record.Sent {
	return slices.Collect(maps.Values(b.marks))
}

// extend adds all of a later backlog.
func (b *backlog) extend(later backlog) {
	for _, update := range later.updates {
		b.add(update)
	}
	b.mark(later.sent())
	if later.digest != nil {
		b.digest = later.digest
	}
}

// condense sums up the older half of each process's history, which keeps every total right.
// It adds the processes that lose intervals to condensed.
func (b *backlog) condense(condensed map[record.ProcessID]bool) {
	type subject struct {
		scope  record.Scope
		name   string
		device int
	}
	b.bytes = 0
	for i := range b.updates {
		u := &b.updates[i]
		if half := len(u.Intervals) / 2; half > 1 {
			u.Intervals = append([]record.Interval{fold(u.Intervals[:half])}, u.Intervals[half:]...)
			condensed[u.Process.ID] = true
		}
		u.Readings = thinOlderHalf(u.Readings, func(r record.Reading) subject { return subject{r.Scope, r.Subject, r.Device} })
		u.SharedFiles = thinOlderHalf(u.SharedFiles, func(f record.SharedFile) int64 { return f.ID })
		b.bytes += stateBytes(u) + historyBytes(u)
	}
}

// thinOlderHalf keeps, in the first half of a list, only the last item with each key.
func thinOlderHalf[T any, K comparable](list []T, key func(T) K) (kept []T) {
	half, last := len(list)/2, make(map[K]int)
	for i, item := range list[:half] {
		last[key(item)] = i
	}
	for i, item := range list {
		if i >= half || last[key(item)] == i {
			kept = append(kept, item)
		}
	}
	return kept
}

// historyBytes estimates the memory of the parts of an update that later updates add to.
// Stacks are left out, as they are shared.
func historyBytes(u *record.Update) int {
	// A reading has two maps.
	const amountsBytes = 1 << 10
	bytes := sliceBytes(u.Intervals) + sliceBytes(u.Readings) + len(u.Readings)*amountsBytes + sliceBytes(u.SharedFiles)
	for _, interval := range u.Intervals {
		bytes += sliceBytes(interval.Usage) + sliceBytes(interval.Changes) + sliceBytes(interval.Calls)
	}
	return bytes
}

// stateBytes is historyBytes for the parts that later updates replace.
func stateBytes(u *record.Update) int {
	// The description has maps and names.
	const descriptionBytes = 2 << 10
	bytes := descriptionBytes + sliceBytes(u.Unsettled)
	for _, search := range u.Searches {
		bytes += sliceBytes(search.Holdings) + sliceBytes(search.Containers)
		for _, b := range search.Breakdowns {
			bytes += sliceBytes(b.Parts)
		}
	}
	for _, snapshot := range u.Snapshots {
		bytes += sliceBytes(snapshot.Levels) + sliceBytes(snapshot.ByOrigin)
	}
	return bytes
}

func sliceBytes[T any](list []T) int {
	var item T
	return len(list) * int(unsafe.Sizeof(item))
}
