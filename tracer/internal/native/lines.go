package native

import "path"

// maxFiles bounds the files of a unit, and its directories.
const maxFiles = 1 << 16

// A lineTable leads from code to source. debug/dwarf has a reader for it, but
// that allocates whatever a header asks for, and no recover survives that.
type lineTable struct {
	// spans leads from addresses to positions.
	spans     spans
	positions []position

	workDir     string
	dirs, files []fileName
}

type position struct{ file, line uint32 }

type fileName struct {
	name []byte
	dir  uint64
}

// lineFormat is what a header says about the program after it.
type lineFormat struct {
	addressScale        uint64
	lineBase, lineRange int
	firstSpecial        byte
	operands            []byte
}

func (t *lineTable) items() int {
	return len(t.spans) + len(t.dirs) + len(t.files)
}

func (t *lineTable) at(address uint64) position {
	if i, ok := t.spans.owner(address); ok {
		return t.positions[i]
	}
	return position{file: maxFiles + 1}
}

func (t *lineTable) path(index uint32) string {
	if int(index) >= len(t.files) || len(t.files[index].name) == 0 {
		return ""
	}
	file := t.files[index]
	name := string(file.name)
	if !path.IsAbs(name) && file.dir < uint64(len(t.dirs)) {
		name = path.Join(string(t.dirs[file.dir].name), name)
	}
	// Directory 0 is the working directory itself, unless the version leaves it empty.
	if !path.IsAbs(name) && (file.dir != 0 || len(t.dirs) == 0 || len(t.dirs[0].name) == 0) {
		name = path.Join(t.workDir, name)
	}
	return shorten(path.Clean(name))
}

func (d *debugData) readLines(offset uint64, workDir string) lineTable {
	section := from(d.lines, offset)
	program, offsetSize := section.unit()
	version := program.fixed(2)
	if version >= 5 {
		program.bytes(2) // The sizes of addresses and segment selectors.
	}
	header := program.take(program.fixed(offsetSize))

	format := lineFormat{addressScale: header.fixed(1)}
	if version >= 4 {
		header.byte() // Operations in an instruction, for VLIW.
	}
	header.byte() // Whether rows are statements.
	format.lineBase, format.lineRange = int(int8(header.byte())), int(header.byte())
	format.firstSpecial = header.byte()
	format.operands = header.bytes(uint64(format.firstSpecial) - 1)

	t := lineTable{workDir: workDir}
	if version >= 5 {
		t.dirs = d.readNames(&header, offsetSize)
		t.files = d.readNames(&header, offsetSize)
	} else {
		t.dirs = readOldNames(&header, false)
		t.files = readOldNames(&header, true)
	}
	if header.failed || version < 2 || version > 5 || format.lineRange == 0 {
		return lineTable{}
	}
	t.run(program, format)
	return t
}

// readOldNames reads a list from before DWARF 5, which counts from 1.
func readOldNames(c *cursor, files bool) []fileName {
	names := []fileName{{}}
	for len(names) < maxFiles {
		next := fileName{name: c.text()}
		if len(next.name) == 0 {
			return names
		}
		if files {
			next.dir, _, _ = c.uleb(), c.uleb(), c.uleb() // Its time and size follow.
		}
		names = append(names, next)
	}
	c.fail()
	return nil
}

func (d *debugData) readNames(c *cursor, offsetSize uint64) (names []fileName) {
	const contentPath, contentDir = 1, 2
	columns := make([]struct{ content, form uint64 }, c.byte())
	for i := range columns {
		columns[i].content, columns[i].form = c.uleb(), c.uleb()
	}
	count := c.uleb()
	if count > maxFiles {
		c.fail()
	}
	for ; count > 0 && !c.failed; count-- {
		var next fileName
		for _, column := range columns {
			switch text, number := d.readField(c, column.form, offsetSize); column.content {
			case contentPath:
				next.name = text.text()
			case contentDir:
				next.dir = number
			}
		}
		names = append(names, next)
	}
	return names
}

// readField returns where a string starts, or a number.
func (d *debugData) readField(c *cursor, form, offsetSize uint64) (text cursor, number uint64) {
	const (
		formData2, formData4, formData8, formString, formBlock   = 0x05, 0x06, 0x07, 0x08, 0x09
		formData1, formStrp, formUdata, formData16, formLineStrp = 0x0b, 0x0e, 0x0f, 0x1e, 0x1f
	)
	switch form {
	case formString:
		text = *c
		c.text()
	case formStrp:
		text = from(d.texts, c.fixed(offsetSize))
	case formLineStrp:
		text = from(d.textsOfLine, c.fixed(offsetSize))
	case formUdata:
		number = c.uleb()
	case formData1:
		number = c.fixed(1)
	case formData2, formData4, formData8:
		number = c.fixed(2 << (form - formData2))
	case formData16:
		c.bytes(16)
	case formBlock:
		c.block()
	default:
		c.fail()
	}
	return text, number
}

// Instructions of a line program. The last two follow lineExtended.
const (
	lineExtended     = 0
	lineCopy         = 1
	lineAdvancePC    = 2
	lineAdvanceLine  = 3
	lineSetFile      = 4
	lineAdvanceFar   = 8
	lineAdvanceFixed = 9

	lineEndSequence = 1
	lineSetAddress  = 2
)

// A sequence is the state of a line program within one stretch of code.
type sequence struct {
	address uint64
	position
	// The row before holds up to the address of the next.
	rowAddress uint64
	row        position
	// start is the address of the first row.
	start   uint64
	started bool
}

func (t *lineTable) run(c cursor, f lineFormat) {
	fresh := sequence{position: position{file: 1, line: 1}}
	for s := fresh; c.more() && len(t.spans) < maxItems; {
		switch op := c.byte(); {
		case op >= f.firstSpecial:
			special := int(op - f.firstSpecial)
			s.address += uint64(special/f.lineRange) * f.addressScale
			s.line += uint32(f.lineBase + special%f.lineRange)
			t.addRow(&s)
		case op == lineCopy:
			t.addRow(&s)
		case op == lineAdvancePC:
			s.address += c.uleb() * f.addressScale
		case op == lineAdvanceFar:
			s.address += uint64(int(255-f.firstSpecial)/f.lineRange) * f.addressScale
		case op == lineAdvanceFixed:
			s.address += c.fixed(2)
		case op == lineAdvanceLine:
			s.line += uint32(c.sleb())
		case op == lineSetFile:
			s.file = uint32(c.uleb())
		case op == lineExtended:
			switch operands := c.take(c.uleb()); operands.byte() {
			case lineEndSequence:
				t.addRow(&s)
				s = fresh
			case lineSetAddress:
				s.address = operands.fixed(8)
			}
		default:
			for range f.operands[op-1] {
				c.uleb()
			}
		}
	}
}

func (t *lineTable) addRow(s *sequence) {
	if !s.started {
		s.start, s.started = s.address, true
	} else if !discarded(s.start, s.address) {
		if t.spans.add(s.rowAddress, s.address, len(t.positions)); len(t.spans) > len(t.positions) {
			t.positions = append(t.positions, s.row)
		}
	}
	s.rowAddress, s.row = s.address, s.position
}
