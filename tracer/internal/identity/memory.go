package identity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

const (
	pageSize = 4096
	// maxPages bounds one look at a process, which decides where the pointers lead.
	maxPages = 1024
)

var errTooLarge = errors.New("too much to read")

// A memory reads an address space by the page. After the first error it yields
// zeros, which end every list.
type memory struct {
	from  io.ReaderAt
	pages map[uint64][]byte
	err   error
}

func newMemory(from io.ReaderAt) *memory {
	return &memory{from: from, pages: make(map[uint64][]byte)}
}

// rest returns what lies between an address and the end of its page.
func (m *memory) rest(address uint64) []byte {
	start := address &^ (pageSize - 1)
	if m.err == nil && m.pages[start] == nil {
		if len(m.pages) == maxPages {
			m.err = errTooLarge
			return nil
		}
		m.pages[start] = make([]byte, pageSize)
		_, m.err = m.from.ReadAt(m.pages[start], int64(start))
	}
	if m.err != nil {
		return nil
	}
	return m.pages[start][address-start:]
}

// word and half read numbers of 64 and 32 bits, which must not cross a page.
func (m *memory) word(address uint64) uint64 {
	if data := m.rest(address); len(data) >= 8 {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

func (m *memory) half(address uint64) uint64 {
	if data := m.rest(address); len(data) >= 4 {
		return uint64(binary.LittleEndian.Uint32(data))
	}
	return 0
}

// text reads a C string, cut to limit bytes.
func (m *memory) text(address uint64, limit int) []byte {
	data := m.rest(address)
	data = data[:min(len(data), limit)]
	if end := bytes.IndexByte(data, 0); end >= 0 {
		return data[:end]
	}
	if len(data) == 0 || len(data) == limit {
		return data
	}
	return append(bytes.Clone(data), m.text(address+uint64(len(data)), limit-len(data))...)
}
