package resident

import (
	"encoding/binary"
	"io"
	"time"
)

const maxReadAhead = 16 // pages

// memory reads words from the resident anonymous pages of a process, and no
// others: to read the rest would bring them in from swap or from a file.
type memory struct {
	// source is /proc/PID/mem. process_vm_readv is faster, but pins pages, and
	// the kernel gives a process its own copy of a shared page before that.
	source   io.ReaderAt
	resident []run
	// arrived reports whether a page has become resident since the scan.
	arrived func(addr uint64) bool
	// budget is the number of pages that may still be read.
	budget int64
	// deadline, if set, is when reading stops regardless.
	deadline time.Time

	buffer []byte
	cached span
	ahead  uint64
}

func newMemory(source io.ReaderAt, runs []run, arrived func(uint64) bool) *memory {
	m := &memory{source: source, arrived: arrived, buffer: make([]byte, maxReadAhead*pageSize)}
	for _, r := range runs {
		if r.kind&anonPages == 0 {
			continue
		}
		if n := len(m.resident) - 1; n >= 0 && m.resident[n].end == r.start {
			m.resident[n].end = r.end
		} else {
			m.resident = append(m.resident, run{r.span, anonPages})
		}
	}
	return m
}

// memoryOf returns a reader of the pages that a scan has found, which has no budget yet.
func (p *Process) memoryOf(s *pageScan) *memory {
	return newMemory(p.mem, s.runs, func(addr uint64) bool {
		e, err := p.pagemap.Page(addr)
		return err == nil && e.Present() && !e.File()
	})
}

// pair returns the two words at addr, which is a multiple of 16.
func (m *memory) pair(addr uint64) (first, second uint64, ok bool) {
	if !m.cached.contains(addr) && !m.fill(addr) {
		return 0, 0, false
	}
	b := m.buffer[addr-m.cached.start:][:16]
	return binary.NativeEndian.Uint64(b), binary.NativeEndian.Uint64(b[8:]), true
}

// word returns the word at addr, which is a multiple of 8, or 0 if it cannot be read.
func (m *memory) word(addr uint64) uint64 {
	first, second, _ := m.pair(addr &^ 15)
	if addr%16 == 0 {
		return first
	}
	return second
}

// forget makes the next read a fresh one.
func (m *memory) forget() { m.cached = span{} }

// nextResident returns the first address from addr on that the scan found resident.
func (m *memory) nextResident(addr uint64) uint64 {
	if i := runAfter(m.resident, addr); i < len(m.resident) {
		return max(addr, m.resident[i].start)
	}
	return everywhere.end
}

// fill reads further ahead for as long as each page is wanted after the last.
func (m *memory) fill(addr uint64) bool {
	if !m.deadline.IsZero() && time.Now().After(m.deadline) {
		m.budget = 0
	}
	if m.budget <= 0 {
		return false
	}
	page := addr &^ (pageSize - 1)
	if page == m.cached.end {
		m.ahead = min(m.ahead+1, maxReadAhead)
	} else {
		m.ahead = 1
	}
	size := pageSize
	i := runAfter(m.resident, addr)
	scanned := i < len(m.resident) && m.resident[i].contains(addr)
	if scanned {
		size = min(m.ahead*pageSize, m.resident[i].end-page)
	}
	m.budget -= int64(size / pageSize)
	if !scanned && !m.arrived(page) {
		return false
	}
	n, _ := m.source.ReadAt(m.buffer[:size], int64(page)) // short if the heap has shrunk
	m.cached = span{page, page + uint64(n)&^15}
	return m.cached.contains(addr)
}
