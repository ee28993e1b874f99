package monitor

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

const (
	quotaPeriod = 2 * time.Second
	// reunion is how long after a restart a running job has to get back to its recording.
	reunion = time.Minute
	// maxRecordings bounds the work of a start, and of each look at the folder.
	maxRecordings = 1000
	// These are the least limits, on a folder and on one recording, under which recordings are of any use.
	MinDisk, MinSize = 16 << 20, 4 << 20
)

// keepWithinLimit shares half the room among the recordings that grow, which give
// up their oldest detail. The finished ones get the rest, and the oldest go first.
func (a *archive) keepWithinLimit() {
	if time.Since(a.checkedAt) < quotaPeriod {
		return
	}
	a.checkedAt = time.Now()
	a.dossiers = slices.DeleteFunc(a.dossiers, func(d *dossier) bool { return !d.measure() && d.finished() })

	var growing []int64
	var finished []*dossier
	for _, d := range a.dossiers {
		awaited := len(d.survivors) > 0 && time.Since(a.openedAt) < reunion
		if d.finished() && !awaited {
			finished = append(finished, d)
		} else {
			growing = append(growing, d.size)
		}
	}
	// With a quarter at most, a job that has just died outlasts the next one.
	each := min(evenShare(growing, a.limit/2), a.limit/4)
	for _, d := range a.dossiers {
		if d.job != nil && d.job.store.writer != nil {
			d.job.store.writer.Limit(min(each, cmp.Or(a.maxSize, each)))
		}
	}

	// Some room stays free for what is written until the next look.
	excess := a.size(func(*dossier) bool { return true }) - a.limit/10*9
	slices.SortFunc(finished, func(a, b *dossier) int { return a.modified.Compare(b.modified) })
	for i, d := range finished {
		if excess <= 0 && len(finished)-i <= maxRecordings {
			break
		}
		if err := os.Remove(d.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			a.say("%v; it no longer counts toward --max-disk", err)
		} else {
			_ = os.Remove(d.path + "-journal") // An earlier release left one if it was killed.
			a.say("removed %s, the oldest finished recording, to make room", d.path)
		}
		excess, d.size, d.path = excess-d.size, 0, ""
	}
}

func (d *dossier) finished() bool {
	return d.job == nil && !d.closing.Load()
}

// measure reports whether the recording is still there.
func (d *dossier) measure() bool {
	info, err := os.Lstat(d.path)
	if err != nil {
		d.size = 0
		return false
	}
	d.size, d.modified = info.Size(), info.ModTime()
	return true
}

func (a *archive) size(counts func(*dossier) bool) (sum int64) {
	for _, d := range a.dossiers {
		if counts(d) {
			sum += d.size
		}
	}
	return sum
}

// evenShare returns the size that each file may reach. What the small ones leave
// of their share goes to the large ones.
func evenShare(sizes []int64, room int64) int64 {
	slices.Sort(sizes)
	for i, size := range sizes {
		left := int64(len(sizes) - i)
		if size >= room/left || left == 1 {
			return room / left
		}
		room -= size
	}
	return room
}
