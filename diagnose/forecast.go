package diagnose

import (
	"time"

	"github.com/memphase/memphase/record"
)

// A Forecast says when growth will reach a limit, counting from the last step that was seen.
type Forecast struct {
	// Scope and Subject are as in a [record.Shortage].
	Scope   record.Scope
	Subject string
	Room    int64
	// Seconds and Steps allow for all that grows under the same limit.
	Seconds, Steps float64
}

// prepareForecast notes the cache that tensors can grow into, which takes steps that a report may not keep.
func (q *inquiry) prepareForecast(f *Finding) {
	if f.Grows() && f.Failure.IsZero() && (!f.Blockless || f.Pool.Layer != record.Python) {
		if f.Forecast = new(Forecast); f.Pool.Layer == record.CUDATensor {
			f.Forecast.Room = q.spareCache(f.Pool)
		}
	}
}

func (r *Report) forecast() {
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Forecast != nil && f.Forecast.Scope == "" {
			f.Forecast = r.forecastOf(f)
		}
	}
}

func (r *Report) forecastOf(f *Finding) (soonest *Forecast) {
	p := r.Process(f)
	own := p.BytesPerSecond(f)
	if own <= 0 {
		return nil
	}
	_, at := p.steady()
	consider := func(scope record.Scope, subject string, room int64, shares func(*Process, *Finding) bool) {
		// A loader's workers of earlier epochs no longer count.
		const slack = 2 * time.Second
		var rate float64
		for i := range r.Findings {
			other := &r.Findings[i]
			if q := r.Process(other); other.Grows() && q.Start.Before(at) && q.End.Add(slack).After(at) && shares(q, other) {
				rate += q.BytesPerSecond(other)
			}
		}
		if seconds := float64(room) / max(rate, own); soonest == nil || seconds < soonest.Seconds {
			soonest = &Forecast{scope, subject, room, seconds, seconds * own / float64(f.BytesPerStep)}
		}
	}

	limits := limitsAt(at, r)
	if l := limits.over(p, f.Pool); l != nil {
		if room, known := roomIn(l.reading); known {
			subject := l.Subject
			if limit := l.reading.Figures[record.Limit]; l.Scope == record.CgroupScope && (limit == 0 || room == l.reading.Figures[record.Available]) {
				subject = ""
			}
			consider(l.Scope, subject, room+f.Forecast.Room, func(q *Process, other *Finding) bool { return limits.over(q, other.Pool) == l })
		}
	}
	if host := p.Readings.host(); f.Pool.Layer == record.Shm && host != nil {
		if figures := host[max(host.after(at)-1, 0)].Figures; figures[record.ShmLimit] > 0 {
			consider(record.ShmScope, "/dev/shm", figures[record.ShmLimit]-figures[record.ShmUsed], func(_ *Process, other *Finding) bool { return other.Pool == f.Pool })
		}
	}
	return soonest
}
