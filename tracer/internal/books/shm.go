package books

import (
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
// creator for as long as it has a name or its first descriptor.
type Segments struct {
	byInode map[Inode]*segment
	// byName keeps a name after its unlink, for a second unlink is worth telling of.
	byName map[string][]*segment
	lastID int64
	// untold have changed since Tell, and uncharged are no traced process's.
	untold, uncharged map[*segment]bool
}

// NewSegments returns an empty table.
func NewSegments() *Segments {
	return &Segments{
		byInode: make(map[Inode]*segment), byName: make(map[string][]*segment),
		untold: make(map[*segment]bool), uncharged: make(map[*segment]bool),
	}
}

type segment struct {
	File
	life
	table   *Segments
	creator holder
	// open is set while the creator has the descriptor that it was made with.
	open    bool
	mappers []mapper
	charged charge
	// seen is when a census last found it.
	seen uint64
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

// Create notes a file that was opened with O_CREAT, or made by memfd_create.
func (s *Segments) Create(a *Account, file File, descriptor uint32, stack *record.Stack) {
	if file.Size != 0 {
		return
	}
	a.CloseDescriptor(descriptor)
	if a.descriptors == nil {
		a.descriptors = make(map[uint32]*segment)
	}
	// The inode's number is used again, maybe under the same name.
	if old := s.byInode[file.Inode]; old != nil && old.gone() {
		s.drop(old)
	}
	seg := s.find(file, a.now.Time)
	if seg.creator.account == nil {
		seg.open, a.descriptors[descriptor] = true, seg
	}
	s.Resize(a, file, stack)
}

// CloseDescriptor books the closing of a descriptor.
func (a *Account) CloseDescriptor(descriptor uint32) {
	if seg := a.descriptors[descriptor]; seg != nil {
		delete(a.descriptors, descriptor)
		seg.open = false
		seg.settle(a.now.Time)
	}
}

// Resize books the new size of a file.
func (s *Segments) Resize(a *Account, file File, stack *record.Stack) {
	seg := s.find(file, a.now.Time)
	if seg.creator.account == nil {
		seg.creator = holder{a, stack}
	}
	seg.witness(a, nil)
	seg.settle(a.now.Time)
}

// Map books a shared mapping of a file.
func (s *Segments) Map(a *Account, file File, r Range, fixed bool, stack *record.Stack) {
	a.mapSegment(s.find(file, a.now.Time), r, fixed, stack)
}

func (a *Account) mapSegment(seg *segment, r Range, fixed bool, stack *record.Stack) {
	m := a.insert(r, fixed, Other)
	m.segment = seg
	seg.mappers = append(seg.mappers, mapper{holder{a, stack}, m})
	seg.witness(a, &seg.mappedBy)
	seg.settle(a.now.Time)
}

// Forget ends the charges of an account that has been closed.
func (s *Segments) Forget(a *Account) {
	for _, seg := range s.byInode {
		if seg.creator.account == a || slices.Contains(seg.witnesses, a) {
			seg.settle(a.now.Time)
		}
	}
}

func (s *Segments) find(file File, now uint64) *segment {
	seg := s.byInode[file.Inode]
	// An inode's number can be used again.
	if seg != nil && seg.gone() && seg.Name != file.Name {
		s.drop(seg)
		seg = nil
	}
	if seg == nil {
		s.lastID++
		seg = &segment{File: file, life: life{id: s.lastID, born: now}, table: s}
		s.byInode[file.Inode] = seg
		if file.Linked {
			s.byName[file.Name] = append(s.byName[file.Name], seg)
		}
	}
	seg.Size, seg.Linked = file.Size, seg.Linked && file.Linked
	return seg
}

func (s *Segments) drop(seg *segment) {
	delete(s.byInode, seg.Inode)
	delete(s.uncharged, seg)
	s.byName[seg.Name] = slices.DeleteFunc(s.byName[seg.Name], func(other *segment) bool { return other == seg })
	if len(s.byName[seg.Name]) == 0 {
		delete(s.byName, seg.Name)
	}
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
	case (seg.Linked || seg.open) && seg.creator.account != nil && !seg.creator.account.closed:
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
	seg.changed, seg.table.untold[seg] = max(seg.changed, now), true
	if delete(seg.table.uncharged, seg); due.account == nil {
		seg.table.uncharged[seg] = true
	}
}

func (h holder) book(now uint64, bytes, blocks int64) {
	if a := h.account; a != nil && !a.closed {
		a.now.Time = max(a.now.Time, now)
		a.book(origin(record.Shm, h.stack), bytes, blocks)
	}
}
