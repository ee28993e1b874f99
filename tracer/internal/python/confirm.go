package python

import (
	"errors"
	"fmt"

	"github.com/memphase/memphase/internal/elffile"
)

// A claim is a size or an offset, as the file has it and as the release should.
type claim struct {
	what        string
	found, want int
}

func (r *release) freeThreaded(file *elffile.File) bool {
	if _, ok := file.Lookup("_Py_DecRefShared"); ok {
		return true
	}
	table, ok := debugTable(file)
	return ok && numberAt(file, table+debugFreeThreaded) != 0
}

// debugTable returns the address of _Py_DebugOffsets.
func debugTable(file *elffile.File) (uint64, bool) {
	address := addressOf(file, "_PyRuntime")
	return address, string(file.Bytes(address, 8)) == "xdebugpy"
}

// confirm compares the release with all that a file says of its own structures.
// Before 3.13 it says nothing of a thread's state, and little of frames.
func (r *release) confirm(file *elffile.File) error {
	code := addressOf(file, "PyCode_Type")
	if code == 0 || stringAt(file, file.Pointer(code+typeName)) != "code" {
		return errors.New("its type of code objects is not recognized")
	}
	claims := r.typeClaims(file)
	if r.debug != nil {
		table, ok := debugTable(file)
		if !ok {
			return errors.New("it has no table of offsets")
		}
		claims = append(claims, r.debugClaims(file, table)...)
	}
	for _, c := range claims {
		if c.found < 0 {
			return fmt.Errorf("%s is missing", c.what)
		}
		if c.found != c.want {
			return fmt.Errorf("%s is %d, not %d", c.what, c.found, c.want)
		}
	}
	return nil
}

func (r *release) typeClaims(file *elffile.File) []claim {
	size := func(kind string, want int) claim {
		c := claim{"the size of " + kind + " objects", -1, want}
		if address := addressOf(file, "Py"+kind+"_Type"); address != 0 {
			c.found = numberAt(file, address+typeSize)
		}
		return c
	}
	offset := func(members map[string]int, name string, want int) claim {
		found, ok := members[name]
		if !ok {
			found = -1
		}
		return claim{"the offset of " + name, found, want}
	}

	code, lineTable := members(file, "PyCode_Type"), "co_linetable"
	if r.Layout.Minor == 9 {
		lineTable = "co_lnotab"
	}
	claims := []claim{
		size("Code", r.codeSize),
		// Bytes end with a NUL, and a string that is not compact with a pointer.
		size("Bytes", bytesData+1),
		size("Unicode", r.wideData+8),
		offset(code, "co_flags", r.flags),
		offset(code, "co_consts", r.constants),
		offset(code, "co_names", r.names[0]),
		offset(code, "co_firstlineno", int(r.Layout.FirstLine)),
		offset(code, "co_filename", int(r.Layout.File)),
		offset(code, lineTable, int(r.Layout.LineTable)),
	}
	if r.frameSize != 0 {
		claims = append(claims, size("Frame", r.frameSize))
	}
	if r.Layout.Minor > 10 {
		return append(claims,
			offset(code, "co_qualname", int(r.Layout.Name)),
			offset(code, "co_exceptiontable", r.exceptions))
	}
	frame := members(file, "PyFrame_Type")
	return append(claims,
		offset(code, "co_name", int(r.Layout.Name)),
		offset(code, "co_code", r.bytecode),
		offset(frame, "f_back", int(r.Layout.Previous)),
		offset(frame, "f_code", int(r.Layout.Code)))
}

// members returns the offsets of the fields that a type shows as attributes.
func members(file *elffile.File, symbol string) map[string]int {
	const most = 64
	offsets := make(map[string]int)
	table := file.Pointer(addressOf(file, symbol) + typeMembers)
	for member := table; member < table+most*memberSize; member += memberSize {
		name := file.Pointer(member)
		if name == 0 {
			break
		}
		offsets[stringAt(file, name)] = numberAt(file, member+memberOffset)
	}
	return offsets
}

func (r *release) debugClaims(file *elffile.File, table uint64) []claim {
	offset := func(name string, entry, want int) claim {
		return claim{"the offset of " + name, numberAt(file, table+uint64(entry)), want}
	}
	at, layout := r.debug, r.Layout
	return []claim{
		offset("a thread's frame", at.currentFrame, int(layout.CurrentFrame)),
		offset("a thread's id", at.threadID, int(layout.ThreadId)),
		offset("a frame's caller", at.previous, int(layout.Previous)),
		offset("a frame's code", at.code, int(layout.Code)),
		offset("a frame's instruction", at.instruction, int(layout.Instruction)),
		offset("a frame's owner", at.owner, int(layout.Owner)),
		offset("co_filename", at.file, int(layout.File)),
		offset("co_qualname", at.name, int(layout.Name)),
		offset("co_linetable", at.lineTable, int(layout.LineTable)),
		offset("co_firstlineno", at.firstLine, int(layout.FirstLine)),
		offset("the bytecode", at.bytecode, r.codeSize),
		offset("a string's state", at.stringState, stringState),
		offset("a string's text", at.asciiData, r.asciiData),
	}
}
