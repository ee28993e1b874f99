package recfile

import "github.com/memphase/memphase/record"

// basisPool stands for a snapshot's basis among its stored levels, as detailPool does for its detail.
var basisPool = record.PoolNamed("basis", record.NoDevice)

type snapshotRow struct {
	process record.ProcessID
	record.Snapshot
	poolName string
	levels   []storedLevel
	byOrigin []storedLiveMemory
	pressure *storedPressureEvent
}

var snapshotTable = &table[snapshotRow]{
	name: "snapshots", since: 3, comment: "of what a process held; only the latest of each kind stay",
	columns: func(r *snapshotRow) []column {
		return []column{
			autoKey(),
			processRef(&r.process),
			timestamp("time_ns", &r.Time),
			text("occasion", &r.Trigger),
			text("layer", &r.poolName),
			integer("device", &r.Pool.Device).commented("or -1"),
			stackRef(&r.Stack),
			jsonText("levels", &r.levels).commented("a JSON list, as is stocks"),
			jsonText("stocks", &r.byOrigin),
			jsonText("shortage", &r.pressure).commented("a JSON object or null"),
		}
	},
	add: func(d *decoder, r *snapshotRow) {
		r.Pool = record.PoolNamed(r.poolName, r.Pool.Device)
		for _, l := range r.levels {
			switch pool := l.pool(); pool {
			case detailPool:
				r.Detail = record.Detail(l.Bytes)
			case basisPool:
				r.Basis = record.Basis(l.Bytes)
			default:
				push(&r.Levels, record.Level{Pool: pool, Bytes: l.Bytes})
			}
		}
		for _, s := range r.byOrigin {
			push(&r.ByOrigin, decodeLiveMemory(&d.interned, s))
		}
		r.Pressure = (*record.PressureEvent)(r.pressure)
		// The process may have been trimmed away before its description was read.
		if h := d.histories[r.process]; h != nil {
			push(&h.Snapshots, r.Snapshot)
		}
	},
}

func writeSnapshots(tx *transaction, process record.ProcessID, snapshots []record.Snapshot) {
	for _, s := range snapshots {
		// An empty list is stored as [], and not as null.
		row := snapshotRow{process, s, s.Pool.Name(), []storedLevel{}, []storedLiveMemory{}, (*storedPressureEvent)(s.Pressure)}
		for _, l := range s.Levels {
			push(&row.levels, encodeLevel(l.Pool, l.Bytes))
		}
		if s.Detail != record.Full {
			push(&row.levels, encodeLevel(detailPool, int64(s.Detail)))
		}
		if s.Basis != record.FromProbes {
			push(&row.levels, encodeLevel(basisPool, int64(s.Basis)))
		}
		for _, live := range s.ByOrigin {
			push(&row.byOrigin, encodeLiveMemory(tx, live))
		}
		snapshotTable.insertNow(tx, row)
		tx.Exec(`DELETE FROM snapshots WHERE id IN (
			SELECT id FROM snapshots WHERE process = ? AND occasion = ? AND layer = ? AND device = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`,
			process, s.Trigger, row.poolName, s.Pool.Device, s.Trigger.Kept())
	}
}

func encodeLevel(pool record.Pool, bytes int64) storedLevel {
	return storedLevel{Pool: pool.Name(), Device: pool.Device, Bytes: bytes}
}

func (l storedLevel) pool() record.Pool {
	return record.PoolNamed(l.Pool, l.Device)
}

func encodeLiveMemory(tx *transaction, s record.LiveMemory) storedLiveMemory {
	return storedLiveMemory{
		storedLevel: encodeLevel(s.Pool, s.Bytes), Stack: encodeStack(tx, s.Stack), Blocks: s.Blocks,
		Since: encodeTime(s.Since), Born: s.Born, Latest: encodeTime(s.Latest), FreedAt: encodeStack(tx, s.FreedAt),
	}
}

func decodeLiveMemory(interned *dictionary, s storedLiveMemory) record.LiveMemory {
	origin := record.Origin{Pool: s.pool(), Stack: decodeStack(interned, s.Stack)}
	return record.LiveMemory{
		Change: record.Change{Origin: origin, Bytes: s.Bytes, Blocks: s.Blocks},
		Since:  decodeTime(s.Since), Born: s.Born, Latest: decodeTime(s.Latest), FreedAt: decodeStack(interned, s.FreedAt),
	}
}
