package books

import (
	"path"
	"slices"

	"github.com/memphase/memphase/record"
)

// A File is a shared memory file, as it was at some call.
type File struct {
	Inode Inode
	Name  string
	Size  uint64
	// Linked is set if the file outlives its mappings, until it is unlinked.
	Linked bool
}

// An Inode identifies a file.
type Inode struct {
	Filesystem uint32
	Number     uint64
}

// Segments holds the shared memory of all traced processes. A segment is
// charged to one of them at a time, so that it counts once: to its creator
// while that maps it, else to whoever has mapped it longest, else to its
// creator for as long as it has a name.
type Segments struct {
	byInode map[Inode]*segment
	byName  map[string][]*segment
}

// NewSegments returns an empty table.
func NewSegments() *Segments {
	return &Segments{make(map[Inode]*segment), make(map[string][]*segment)}
}

type segment struct {
	File
	table   *Segments
	creator holder
	mappers []mapper
	charged charge
}

type holder struct {
	account *Account
	stack   *record.Stack
}

type mapper struct {
	holder
	mapping *mapping
}

type charge struct {
	holder
	bytes int64
}

// Create notes a file that was opened with O_CREAT.
func (s *Segments) Create(a *Account, file File, stack *record.Stack) {
	if file.Size == 0 {
		s.Resize(a, file, stack)
	}
}

// Resize books the new size of a file.
func (s *Segments) Resize(a *Account, file File, stack *record.Stack) {
	seg := s.find(file)
	if seg.creator.account == nil {
		seg.creator = holder{a, stack}
	}
	seg.settle(a.now.Time)
}

// Map books a shared mapping of a file.
func (s *Segments) Map(a *Account, file File, r Range, fixed bool, stack *record.Stack) {
	// Replacing the segment's last mapping would drop it from the table.
	m := a.insert(r, fixed)
	s.find(file).mapped(mapper{holder{a, stack}, m})
}

func (a *Account) mapSegment(seg *segment, r Range, fixed bool, stack *record.Stack) {
	seg.mapped(mapper{holder{a, stack}, a.insert(r, fixed)})
}

// Unlink books the removal of a name. Only the name is left by the time the
// call returns, so between namesakes the caller's own segment is preferred.
func (s *Segments) Unlink(a *Account, name string) {
	named := s.byName[path.Base(name)]
	if len(named) == 0 {
		// It may be from before the attach.
		if path.Dir(name) == "/dev/shm" {
			a.book(origin(record.Shm, nil), 0, -1)
		}
		return
	}
	seg := named[max(0, slices.IndexFunc(named, func(seg *segment) bool { return seg.creator.account == a }))]
	seg.unlink()
	seg.settle(a.now.Time)
}

// Forget drops the segments that only a closed account kept in the table.
func (s *Segments) Forget(a *Account) {
	for _, seg := range s.byInode {
		if seg.creator.account == a {
			seg.settle(a.now.Time)
		}
	}
}

func (s *Segments) find(file File) *segment {
	seg := s.byInode[file.Inode]
	if seg == nil {
		seg = &segment{File: file, table: s}
		s.byInode[file.Inode] = seg
		if file.Linked {
			s.byName[file.Name] = append(s.byName[file.Name], seg)
		}
	}
	if !file.Linked {
		seg.unlink()
	}
	seg.Size = file.Size
	return seg
}

func (seg *segment) unlink() {
	if !seg.Linked {
		return
	}
	seg.Linked = false
	names := seg.table.byName
	names[seg.Name] = slices.DeleteFunc(names[seg.Name], func(other *segment) bool { return other == seg })
	if len(names[seg.Name]) == 0 {
		delete(names, seg.Name)
	}
}

func (seg *segment) mapped(m mapper) {
	m.mapping.segment = seg
	seg.mappers = append(seg.mappers, m)
	seg.settle(m.account.now.Time)
}

func (seg *segment) unmapped(m *mapping, now uint64) {
	seg.mappers = slices.DeleteFunc(seg.mappers, func(other mapper) bool { return other.mapping == m })
	seg.settle(now)
}

func (seg *segment) owner() holder {
	switch {
	case slices.ContainsFunc(seg.mappers, func(m mapper) bool { return m.account == seg.creator.account }):
		return seg.creator
	case len(seg.mappers) > 0:
		return seg.mappers[0].holder
	case seg.Linked && seg.creator.account != nil && !seg.creator.account.closed:
		return seg.creator
	default:
		return holder{}
	}
}

// settle moves the charge to the present owner.
func (seg *segment) settle(now uint64) {
	old, due := seg.charged, charge{seg.owner(), int64(seg.Size)}
	seg.charged = due
	switch {
	case old.holder != due.holder:
		old.book(now, -old.bytes, -1)
		due.book(now, due.bytes, 1)
	case old.bytes != due.bytes:
		due.book(now, due.bytes-old.bytes, 0)
	}
	if due.account == nil {
		seg.unlink()
		delete(seg.table.byInode, seg.Inode)
	}
}

func (h holder) book(now uint64, bytes, blocks int64) {
	if a := h.account; a != nil && !a.closed {
		a.now.Time = max(a.now.Time, now)
		a.book(origin(record.Shm, h.stack), bytes, blocks)
	}
}
