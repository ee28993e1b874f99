package recfile

import (
	"database/sql"
	"encoding/binary"
	"math"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

type mapRow struct {
	process record.ProcessID
	record.RecordedMap
}

var mapTable = &table[mapRow]{
	name: "maps", since: 9, comment: "of a GPU's segments and blocks; only the latest of each kind stays",
	columns: func(r *mapRow) []column {
		return []column{
			autoKey(),
			processRef(&r.process),
			timestamp("time_ns", &r.Time),
			text("occasion", &r.Trigger),
			integer("device", &r.Device),
			integer("wanted", &r.Wanted),
			integer("missing", &r.Missing).commented("reserved, and in none of the segments"),
			{
				name: "segments", declaration: "BLOB NOT NULL", comment: "varints; see encodeSegments in record/recfile",
				encode: func(tx *transaction) any { return encodeSegments(tx, r.Segments) },
				decode: func(d *decoder, value any) { r.Segments = decodeSegments(d, as[[]byte](d, value)) },
			},
		}
	},
	add: func(d *decoder, r *mapRow) {
		r.Exact = true
		if h := d.histories[r.process]; h != nil {
			push(&h.Maps, r.RecordedMap)
		}
	},
}

func writeMaps(tx *transaction, process record.ProcessID, maps []record.RecordedMap) {
	for _, m := range maps {
		tx.Exec("DELETE FROM maps WHERE process = ? AND occasion = ? AND device = ?", process, m.Trigger, m.Device)
		mapTable.insertNow(tx, mapRow{process, m})
	}
}

// PredatesMaps reports whether a recording is of a format that has no maps.
func PredatesMaps(path string) (bool, error) {
	file, err := durable.Open(path, format)
	if err != nil {
		return false, fileError("read", path, err)
	}
	defer file.Close()
	var exists bool
	err = file.View(func(db *sql.DB) (err error) {
		exists, err = mapTable.existsIn(db)
		return err
	})
	return !exists, fileError("read", path, err)
}

// storedStates has each state at its stored number.
var storedStates = []record.BlockState{record.BlockFree, record.BlockWaiting, record.BlockAllocated}

// The flags of a stored segment.
const (
	smallFlag = 1 << iota
	expandableFlag
	privateFlag
)

// encodeSegments takes some 6 bytes for a block, where JSON would take 50. It writes unsigned varints:
//
//   - the number of segments;
//   - for each segment: its address, its stream, its flags, and the number of blocks, which fill it;
//   - for each block: its size, and its state by storedStates;
//   - for an allocated block also: its size less the request, and its stack plus 1, or 0 if that is unknown.
func encodeSegments(tx *transaction, segments []record.Segment) []byte {
	data := binary.AppendUvarint(nil, uint64(len(segments)))
	put := func(numbers ...uint64) {
		for _, n := range numbers {
			data = binary.AppendUvarint(data, n)
		}
	}
	for _, s := range segments {
		var flags uint64
		for flag, set := range map[uint64]bool{smallFlag: s.Small, expandableFlag: s.Expandable, privateFlag: s.Pool != [2]uint64{}} {
			if set {
				flags |= flag
			}
		}
		put(s.Address, s.Stream, flags, uint64(len(s.Blocks)))
		for _, b := range s.Blocks {
			put(uint64(b.Size), uint64(slices.Index(storedStates, b.State)))
			if b.State != record.BlockAllocated {
				continue
			}
			var stack uint64
			if id := encodeStack(tx, b.Stack); id != nil {
				stack = uint64(*id) + 1
			}
			put(uint64(b.Size-b.Requested), stack)
		}
	}
	return data
}

// decodeSegments notes in the decoder whatever no writer would have stored.
func decodeSegments(d *decoder, data []byte) (segments []record.Segment) {
	// The kernel side lists fewer blocks.
	const mostBlocks, anything = 1 << 19, 1<<64 - 1
	next := func(least, most uint64) uint64 {
		n, length := binary.Uvarint(data)
		if length <= 0 || n < least || n > most {
			d.wrongType = true
			return least
		}
		data = data[length:]
		return n
	}
	left := uint64(mostBlocks)
	for n := next(0, mostBlocks); n > 0 && !d.wrongType; n-- {
		s := record.Segment{Address: next(0, anything), Stream: next(0, anything)}
		flags := next(0, smallFlag|expandableFlag|privateFlag)
		if s.Small, s.Expandable = flags&smallFlag != 0, flags&expandableFlag != 0; flags&privateFlag != 0 {
			s.Pool = record.SomePrivatePool
		}
		for blocks := next(1, left); blocks > 0 && !d.wrongType; blocks, left = blocks-1, left-1 {
			b := record.Block{Size: int64(next(1, record.LargestBlock)), State: storedStates[next(0, uint64(len(storedStates)-1))]}
			if b.State == record.BlockAllocated {
				b.Requested = b.Size - int64(next(0, uint64(b.Size)))
				if stack := next(0, math.MaxInt64); stack > 0 {
					b.Stack = d.interned.stack(int64(stack - 1))
				}
			}
			s.Append(b)
		}
		segments = append(segments, s)
	}
	d.wrongType = d.wrongType || len(data) > 0
	return segments
}
