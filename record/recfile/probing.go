package recfile

import "github.com/memphase/memphase/record"

// The file has no columns for a [record.Probing]. It stores each gauge as the usage of a pool, which is no memory:
// the [record.Detail] (0 full, 1 thinned, 2 paused), the bytes that a sample of malloc stands for, and nanoseconds.
var (
	detailPool     = record.PoolNamed("tensor-detail", record.NoDevice)
	heapPeriodPool = record.PoolNamed("heap-period", record.NoDevice)
	probeTimePool  = record.PoolNamed("probe-time", record.NoDevice)
)

// probingRows returns a row of usage for each gauge that is not zero.
func probingRows(p record.Probing) []record.Usage {
	rows := appendGauge(nil, heapPeriodPool, p.HeapPeriod)
	rows = appendGauge(rows, detailPool, p.Detail)
	return appendGauge(rows, probeTimePool, p.Time)
}

func appendGauge[T ~int | ~int64](rows []record.Usage, pool record.Pool, g record.Gauge[T]) []record.Usage {
	if g == (record.Gauge[T]{}) {
		return rows
	}
	return append(rows, record.Usage{Pool: pool, Allocated: int64(g.Rise), Freed: int64(g.Fall), Peak: int64(g.Peak), Live: int64(g.Last)})
}

func setGauge[T ~int | ~int64](g *record.Gauge[T], u record.Usage) {
	*g = record.Gauge[T]{Rise: T(u.Allocated), Fall: T(u.Freed), Peak: T(u.Peak), Last: T(u.Live)}
}

// addUsage adds a row of usage to an interval, as a gauge if it stands for one.
func addUsage(iv *record.Interval, u record.Usage) {
	switch u.Pool {
	case detailPool:
		setGauge(&iv.Probing.Detail, u)
	case heapPeriodPool:
		setGauge(&iv.Probing.HeapPeriod, u)
	case probeTimePool:
		setGauge(&iv.Probing.Time, u)
	default:
		push(&iv.Usage, u)
	}
}

// pushChange leaves out the changes of detailPool. Up to format 4, they repeat its usage.
func pushChange(changes *[]record.Change, c record.Change) {
	if c.Pool != detailPool {
		push(changes, c)
	}
}
