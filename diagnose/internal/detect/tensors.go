package detect

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// tensorsLeft returns the largest tensors that a GPU still had after a failure that the job has not got over. They are from the search that
// describes most, of those that came soon after and found over half of the memory in place: the error's traceback keeps it for a time.
func tensorsLeft(p *observed.Process, failure *record.Snapshot) (best []record.TensorGroup) {
	const soon = 15 * time.Second
	pool := record.CUDATensor.On(failure.Pool.Device)
	var most int64
	for _, s := range p.Searches {
		if !slices.ContainsFunc(s.Breakdowns, func(b record.Breakdown) bool {
			return b.Pool == pool && b.Time.After(failure.Time) && b.Time.Sub(failure.Time) < soon && 2*b.Bytes > failure.Level(pool)
		}) {
			continue
		}
		var groups []record.TensorGroup
		var bytes int64
		for _, g := range s.Tensors {
			if g.Pool == pool {
				groups, bytes = append(groups, g), bytes+g.Bytes
			}
		}
		if bytes > most {
			best, most = groups, bytes
		}
	}
	return best
}
