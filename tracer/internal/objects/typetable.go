package objects

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/tracer/internal/python"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// A typeTable loads each Python type once, when the first of its objects is met.
type typeTable struct {
	rawReader
	names *fieldNames

	// byAddress has nil for an address at which no type is.
	byAddress map[uint64]*Type
	// recent spares most objects a lookup in byAddress.
	recent   [256]*Type
	numbered []*Type
	// fieldCount sums the fields of all the types, to bound their memory.
	fieldCount int
}

func newTypeTable(raw rawReader, names *fieldNames) *typeTable {
	return &typeTable{rawReader: raw, names: names, byAddress: make(map[uint64]*Type), numbered: builtInTypes()}
}

// objectAt returns an Object without a Type if no live object is at an address.
func (tt *typeTable) objectAt(address uint64) Object {
	// From 3.12 the upper half is for flags, and immortality.
	count := tt.word(address)
	if uint32(count) == 0 || count>>32&0xffff != 0 && tt.layout.minor < 12 {
		return Object{Address: address}
	}
	return Object{address, tt.typeAt(tt.word(address + objectType)), uint32(count)}
}

// stringAt returns the text of a Python string, or "" if none is at an address.
func (tt *typeTable) stringAt(address uint64) string {
	if o := tt.objectAt(address); o.Type == nil || o.Type.Kind != String {
		return ""
	}
	text, _ := tt.python.ReadString(tt.Memory, address)
	return text
}

func (tt *typeTable) builtInType(k Kind) *Type { return tt.numbered[k-RunningFrame] }

// typeAt returns nil if no type is at an address.
func (tt *typeTable) typeAt(address uint64) *Type {
	recent := &tt.recent[address>>4%uint64(len(tt.recent))]
	if *recent != nil && (*recent).address == address {
		return *recent
	}
	t := tt.loadType(address, 0)
	if t != nil {
		*recent = t
	}
	return t
}

func (tt *typeTable) loadType(address uint64, depth int) *Type {
	const maxTypes, maxFields, maxDepth, maxSize = 1 << 16, 1 << 20, 64, 1 << 16
	t, known := tt.byAddress[address]
	if known || len(tt.byAddress) > maxTypes || tt.fieldCount > maxFields || depth > maxDepth || tt.word(tt.word(address+objectType)+typeFlags)&isMetaclass == 0 {
		return t
	}
	tt.byAddress[address] = nil
	t = &Type{
		address: address, flags: tt.word(address + typeFlags), size: tt.word(address + typeSize),
		itemSize: tt.word(address + typeItemSize), dictOffset: int64(tt.word(address + typeDictAt)),
	}
	name := tt.cString(tt.word(address + typeName))
	// 3.9 uses this type without ever making it ready, so it has no base either.
	unready := t.flags&ready == 0 && name == cacheEntry
	if t.flags&ready == 0 && !unready || t.size < objectSize || t.size > maxSize || t.itemSize > maxSize || name == "" {
		return nil
	}
	t.Name = name[strings.LastIndexByte(name, '.')+1:]
	var base *Type
	if name != "object" && !unready || t.flags&heapType != 0 {
		base = tt.loadType(tt.word(address+typeBase), depth+1)
		if base == nil {
			return nil
		}
		t.Kind, t.Traits, t.opaque, t.data, t.Native = base.Kind, base.Traits, base.opaque, base.data, base.Native
		t.fields = slices.DeleteFunc(slices.Clone(base.fields), func(f field) bool { return f.name == 0 })
	}
	if t.flags&heapType == 0 || name != t.Name {
		tt.recognize(t, name)
	}
	// pybind11's classes have no module in their names, but their base is known.
	t.Native = (t.Native || name != t.Name || name == "pybind11_object") && t.Kind == Plain && !t.opaque && t.size > objectSize
	tt.addFields(t)
	tt.fieldCount += len(t.fields)
	t.Leaf = t.fields == nil && t.dictOffset == 0 && t.flags&managedDict == 0 && (t.Kind <= Bytes || t.Kind == Code)
	t.Number = uint32(len(tt.numbered))
	tt.byAddress[address], tt.numbered = t, append(tt.numbered, t)
	if t.flags&heapType != 0 && depth < maxDepth {
		tt.addTraits(t, depth)
	}
	if t.flags&heapType != 0 {
		tt.checkName(t, base, name)
	}
	return t
}

func (tt *typeTable) recognize(t *Type, name string) {
	known, ok := builtIns[name]
	switch name {
	case "function":
		at := tt.layout.inFunction().defaults
		known, ok = builtIn{kind: Function, size: 112, fields: map[uint64]string{at: "__defaults__", at + 8: "__kwdefaults__"}}, true
	case "bytearray":
		// From 3.15 its block is a bytes object.
		if tt.layout.minor >= 15 {
			known.size, known.data = 64, 56
		}
	case "BaseException":
		at := tt.layout.traceback
		known, ok = builtIn{size: at + 24, fields: map[uint64]string{24: "args", at: "__traceback__", at + 8: "__context__", at + 16: "__cause__"}}, true
	}
	if !ok || t.size < known.size {
		return
	}
	t.Kind, t.data, t.opaque = known.kind, known.data, known.opaque || known.kind != Plain
	for offset, name := range known.fields {
		t.fields = append(t.fields, field{offset, tt.names.intern(name)})
	}
}

// addFields adds slots, the members that C code declares, and guesses. The function
// that lists a C type's references cannot be called from outside.
func (tt *typeTable) addFields(t *Type) {
	const memberSize, memberKind, memberOffset, object, objectOrUnset, most = 40, 8, 16, 6, 16, 1024
	weakList := tt.word(t.address + typeWeakList)
	add := func(offset uint64, name Name) {
		taken := offset == uint64(t.dictOffset) || offset == weakList || slices.ContainsFunc(t.fields, func(f field) bool { return f.offset == offset })
		if !taken && offset >= objectSize && offset <= t.size-8 {
			t.fields = append(t.fields, field{offset, name})
		}
	}
	// The members of the other kinds are read with the rest of them.
	if members := tt.word(t.address + typeMembers); members != 0 && !slices.Contains([]Kind{Function, Frame, Generator, Cell, Code}, t.Kind) {
		hasSlots := t.flags&heapType != 0 && tt.word(t.address+tt.layout.sharedKeys-slotsBeforeKeys) != 0
		for at := members; at < members+most*memberSize && tt.word(at) != 0; at += memberSize {
			if kind := tt.int32(at + memberKind); kind == object || kind == objectOrUnset {
				name := tt.names.intern(tt.cString(tt.word(at)))
				tt.names.slots[name] = tt.names.slots[name] || hasSlots
				add(tt.word(at+memberOffset), name)
			}
		}
	}
	if t.flags&collected != 0 && !t.opaque {
		for offset := uint64(objectSize); offset < min(t.size, 8*most); offset += 8 {
			add(offset, 0)
		}
	}
	if len(t.fields) == 0 {
		t.fields = nil
	}
	slices.SortFunc(t.fields, func(a, b field) int { return cmp.Compare(a.offset, b.offset) })
}

func (tt *typeTable) addTraits(t *Type, depth int) {
	const most = 64
	t.Module = tt.stringAt(tt.lookUp(tt.word(t.address+typeDict), "__module__"))
	t.Traits |= traits[t.Module+"."+t.Name]
	order := tt.word(t.address + typeOrder)
	tt.each(order+tt.layout.items, 1, min(tt.word(order+objectSize), most), 8, func(_, at uint64) {
		if ancestor := tt.loadType(tt.word(at), depth+1); ancestor != nil {
			t.Traits |= ancestor.Traits
		}
	})
}

// checkName decides what it can of a heap type's name without a vocabulary.
func (tt *typeTable) checkName(t, base *Type, fullName string) {
	switch name := tt.word(t.address + tt.layout.sharedKeys - nameBeforeKeys); {
	case tt.stringAt(name) != fullName:
		// C code puts a module before the name in tp_name, and Python does not.
	case redact.IsIdentifier(fullName) && (python.IsInterned(tt.Memory, name) || tt.methodsOf(t) != nil):
		// The compiler interns the names in code, and a class that came by value in a pickle, as
		// Ray's actors do, is still named by its methods. But a class made from data can pass both tests.
		t.fallback = base
	default:
		t.Name, t.fallback = base.Name, base.fallback
	}
}

// methodsOf returns the functions of a class that have its name in their own.
func (tt *typeTable) methodsOf(t *Type) (methods []uint64) {
	const most = 256
	tt.entries(tt.word(tt.word(t.address+typeDict)+dictKeys), 0, most, func(_, value uint64) {
		// No type is loaded, for this is part of loading one.
		isFunction := tt.cString(tt.word(tt.word(value+objectType)+typeName)) == "function"
		if isFunction && strings.Contains("."+tt.stringAt(tt.word(value+tt.layout.inFunction().name)), "."+t.Name+".") {
			methods = append(methods, value)
		}
	})
	return methods
}
