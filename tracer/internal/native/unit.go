package native

import (
	"debug/dwarf"
)

// none stands for an index where there is nothing to point at.
const none = -1

// A unit is what is kept of a compilation unit. Names are read when they are needed.
type unit struct {
	lines lineTable
	// spans leads from addresses to bodies.
	spans  spans
	bodies []body
	scopes []scope
	// last is the entry that was decoded last.
	last dwarf.Offset
}

// A body is the code of a function, or of one call that was inlined.
type body struct {
	entry dwarf.Offset
	// caller is the body that this one is inlined into, and call is where.
	caller int
	call   position
}

// A scope is an entry whose name qualifies the names inside it.
type scope struct {
	// last is the last entry inside it.
	entry, last dwarf.Offset
	parent      int
}

func (u *unit) items() int {
	return len(u.spans) + len(u.bodies) + len(u.scopes) + u.lines.items()
}

func (d *debugInfo) decodeUnit(root dwarf.Offset) *unit {
	u := &unit{}
	reader := d.entries.Reader()
	reader.Seek(root)
	entry := d.next(reader)
	if entry == nil {
		return u
	}
	if offset, ok := entry.Val(dwarf.AttrStmtList).(int64); ok {
		dir, _ := entry.Val(dwarf.AttrCompDir).(string)
		u.lines = d.readLines(uint64(offset), dir)
	}
	if entry.Children {
		d.decodeChildren(u, reader, none, none, 0)
	}
	return u
}

// decodeChildren is given the innermost body and scope so far, and reports whether it got to the end.
func (d *debugInfo) decodeChildren(u *unit, reader *dwarf.Reader, inBody, inScope, depth int) bool {
	for depth < maxDepth && len(u.scopes) < maxItems {
		entry := d.next(reader)
		if entry == nil {
			break
		}
		if entry.Tag == 0 {
			return true
		}
		u.last = entry.Offset

		nextBody, nextScope := d.addBody(u, entry, inBody), inScope
		if !entry.Children {
			continue
		}
		switch entry.Tag {
		case dwarf.TagNamespace, dwarf.TagClassType, dwarf.TagStructType, dwarf.TagUnionType, dwarf.TagSubprogram:
			nextScope = len(u.scopes)
			u.scopes = append(u.scopes, scope{entry: entry.Offset, parent: inScope})
		}
		if !d.decodeChildren(u, reader, nextBody, nextScope, depth+1) {
			break
		}
		if nextScope != inScope {
			u.scopes[nextScope].last = u.last
		}
	}
	return false
}

// addBody returns the body that the children of an entry are in.
func (d *debugInfo) addBody(u *unit, entry *dwarf.Entry, inBody int) int {
	added := body{entry: entry.Offset, caller: none}
	switch {
	case entry.Tag == dwarf.TagSubprogram:
	case entry.Tag == dwarf.TagInlinedSubroutine && inBody != none:
		file, _ := entry.Val(dwarf.AttrCallFile).(int64)
		line, _ := entry.Val(dwarf.AttrCallLine).(int64)
		added.caller, added.call = inBody, position{uint32(file), uint32(line)}
	default:
		return inBody
	}
	if !d.addRanges(&u.spans, entry, len(u.bodies)) {
		return added.caller
	}
	u.bodies = append(u.bodies, added)
	return len(u.bodies) - 1
}
