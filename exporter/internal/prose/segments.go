package prose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/record"
)

// poolOfSegment names the segments whose free blocks can serve the same requests.
func poolOfSegment(s *record.Segment) string {
	name := s.Type() + " blocks, default stream"
	if s.Stream != 0 {
		name = fmt.Sprintf("%s blocks, stream %#x", s.Type(), s.Stream)
	}
	return name + when(s.Pool != [2]uint64{}, fmt.Sprintf(", private pool (%d, %d)", s.Pool[0], s.Pool[1])) + when(s.Expandable, ", expandable")
}

func largestFreeBlock(s *record.Segment) (bytes int64) {
	for _, b := range s.Blocks {
		if b.State == record.BlockFree {
			bytes = max(bytes, b.Size)
		}
	}
	return bytes
}

// writePools has rows that add up to what is reserved, and to what is allocated.
func writePools(p *page, m *record.GPUMap) {
	type pool struct{ reserved, allocated, largestFree, segments int64 }
	merged := func(a, b pool) pool {
		return pool{a.reserved + b.reserved, a.allocated + b.allocated, max(a.largestFree, b.largestFree), a.segments + b.segments}
	}
	pools := make(map[string]pool)
	for i := range m.Segments {
		s := &m.Segments[i]
		allocated, _ := s.Sum(record.BlockAllocated)
		name := poolOfSegment(s)
		pools[name] = merged(pools[name], pool{s.Size, allocated, largestFreeBlock(s), 1})
	}
	names := slices.SortedFunc(maps.Keys(pools), func(a, b string) int {
		return cmp.Or(cmp.Compare(pools[b].reserved, pools[a].reserved), cmp.Compare(a, b))
	})
	if left := names[min(len(names), snapshotPools-1):]; len(left) > 1 {
		rest := count(int64(len(left)), "smaller pool")
		for _, name := range left {
			pools[rest] = merged(pools[rest], pools[name])
		}
		names = append(names[:snapshotPools-1], rest)
	}
	var rows [][]string
	for _, name := range names {
		sum := pools[name]
		rows = append(rows, []string{Size(sum.reserved), Size(sum.allocated), Size(sum.largestFree), humanize.Comma(sum.segments), name})
	}
	p.table(Grid{[]Column{Figures("reserved"), Figures("allocated"), Figures("largest free"), Figures("segments"), Words("POOL")}, rows})
}

// writeSegments draws those with the most free memory that their other blocks keep from going back to the driver.
func writeSegments(p *page, m *record.GPUMap) {
	free := func(s record.Segment) int64 { bytes, _ := s.Sum(record.BlockFree); return bytes }
	split := slices.DeleteFunc(slices.Clone(m.Segments), func(s record.Segment) bool { return len(s.Blocks) == 1 || free(s) == 0 })
	slices.SortStableFunc(split, func(a, b record.Segment) int { return cmp.Compare(free(b), free(a)) })
	var rows [][]string
	for _, s := range split[:min(len(split), snapshotSegments)] {
		rows = append(rows, []string{Size(s.Size), Size(free(s)), fmt.Sprintf("%#x", s.Address), drawSegment(&s)})
	}
	if len(split) > len(rows) {
		rows = append(rows, []string{"", "", "", "... --format json has all"})
	}
	p.table(Grid{[]Column{Figures("size"), Figures("free"), Words("address"), Words("PARTLY FREE SEGMENTS (# in use, . free)")}, rows})
}

// drawSegment marks each part of a segment in which anything is in use.
func drawSegment(s *record.Segment) string {
	const width = 40
	cells := slices.Repeat([]byte{'.'}, width)
	for _, b := range s.Blocks {
		offset := int64(b.Address - s.Address)
		for i := offset * width / s.Size; b.State != record.BlockFree && i <= (offset+b.Size-1)*width/s.Size; i++ {
			cells[i] = '#'
		}
	}
	return string(cells)
}
