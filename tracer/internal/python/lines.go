package python

import "sort"

// A lineTable lists, by index, where the line changes.
type lineTable []lineStart

type lineStart struct{ index, line int32 }

// The forms of an entry in co_linetable. Lower ones stay on the same line.
const (
	formOneLine   = 10 // to 12, for a line 0 to 2 further on
	formNoColumns = 13
	formLong      = 14
)

// parseLineTable decodes co_linetable, from 3.11. An instruction with no line of
// its own gets the line of the instruction before.
func parseLineTable(data []byte, line int) lineTable {
	table := lineTable{{0, int32(line)}}
	index := 0
	for i, head := range data {
		// Only the first byte of an entry has its top bit set.
		if head&0x80 == 0 {
			continue
		}
		switch form := int(head >> 3 & 15); {
		case form == formNoColumns || form == formLong:
			line += signedVarint(data[i+1:])
		case form >= formOneLine && form < formNoColumns:
			line += form - formOneLine
		}
		if table[len(table)-1].line != int32(line) {
			table = append(table, lineStart{int32(index), int32(line)})
		}
		index += int(head&7) + 1
	}
	return table
}

// parseLineDeltas is parseLineTable for 3.10, whose entries are two bytes each:
// a length of bytecode, and how far the line moves before it.
func parseLineDeltas(data []byte, line int) lineTable {
	const noLine = -128
	table := lineTable{{0, int32(line)}}
	offset := 0
	for ; len(data) >= 2; data = data[2:] {
		length, delta := int(data[0]), int(int8(data[1]))
		if delta != noLine {
			line += delta
			// A long move is made in steps of no length.
			if length > 0 && table[len(table)-1].line != int32(line) {
				table = append(table, lineStart{int32(offset / 2), int32(line)})
			}
		}
		offset += length
	}
	return table
}

// parseLineStarts is parseLineTable for 3.9's co_lnotab, whose entries are two bytes each: how far
// it is to the next start of a line, and how far the line moves there.
func parseLineStarts(data []byte, line int) lineTable {
	table := lineTable{{0, int32(line)}}
	offset := 0
	for ; len(data) >= 2; data = data[2:] {
		offset, line = offset+int(data[0]), line+int(int8(data[1]))
		table = append(table, lineStart{int32(offset / 2), int32(line)})
	}
	return table
}

func signedVarint(data []byte) int {
	value := 0
	for i, b := range data[:min(len(data), 5)] {
		value |= int(b&63) << (6 * i)
		if b&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}

func (t lineTable) entry(index int) int {
	return max(sort.Search(len(t), func(i int) bool { return int(t[i].index) > index })-1, 0)
}

func (t lineTable) at(index int) int { return int(t[t.entry(index)].line) }

// since returns the index from which the code, up to another, has not been above a line.
func (t lineTable) since(index, line int) int {
	i := t.entry(index)
	for i > 0 && int(t[i-1].line) >= line {
		i--
	}
	return int(t[i].index)
}
