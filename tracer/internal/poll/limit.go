package poll

import (
	"time"

	"github.com/memphase/memphase/record"
)

// Another snapshot is due when usage has risen by a hundredth of the limit, or the last one is old.
const riseDivisor, snapshotAge = 100, 10 * time.Minute

// A LimitWatch says when a limit is so near that who holds what is worth a snapshot. Its zero value is ready.
type LimitWatch struct {
	// used and at are of the last snapshot.
	used int64
	at   time.Time
	// users is how many processes are known to be under the limit.
	users int
}

// CountUsers makes a snapshot due again if there are more users, since the last one has no part for the new ones.
func (w *LimitWatch) CountUsers(users int) {
	if users > w.users {
		w.used = 0
	}
	w.users = users
}

// TakeDue reports whether a snapshot is due, and if so takes it for made.
func (w *LimitWatch) TakeDue(used, limit int64) bool {
	known := used < w.used+limit/riseDivisor && time.Since(w.at) < snapshotAge
	if !record.IsNearLimit(used, limit) || known {
		return false
	}
	w.used, w.at = used, time.Now()
	return true
}
