package native

import "bytes"

// A cursor decodes little-endian data. Past the end it yields zeros and is
// marked as failed, so that a decoder needs to check only once.
type cursor struct {
	data []byte
	// address is where data starts, for pointers that are relative to themselves.
	address uint64
	failed  bool
}

func (c *cursor) fail() {
	c.data, c.failed = nil, true
}

func (c *cursor) more() bool {
	return len(c.data) > 0
}

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	taken := c.data[:n]
	c.data, c.address = c.data[n:], c.address+n
	return taken
}

// take splits off the next n bytes.
func (c *cursor) take(n uint64) cursor {
	address := c.address
	data := c.bytes(n)
	return cursor{data, address, c.failed}
}

func (c *cursor) fixed(size uint64) (value uint64) {
	for i, b := range c.bytes(size) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

func (c *cursor) byte() byte {
	return byte(c.fixed(1))
}

func (c *cursor) leb() (value uint64, bits int) {
	for bits < 70 {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
	c.fail()
	return 0, 0
}

func (c *cursor) uleb() uint64 {
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	unused := max(64-bits, 0)
	return int64(value) << unused >> unused
}

// block returns bytes that follow their own length.
func (c *cursor) block() []byte {
	return c.bytes(c.uleb())
}

// text returns the bytes before the next NUL, and skips that too.
func (c *cursor) text() []byte {
	text := c.bytes(uint64(bytes.IndexByte(c.data, 0)))
	c.byte()
	return text
}

// unit splits off a DWARF unit, and returns the size of the offsets in it.
func (c *cursor) unit() (body cursor, offsetSize uint64) {
	if length := c.fixed(4); length != 0xffffffff {
		return c.take(length), 4
	}
	return c.take(c.fixed(8)), 8
}

// from returns what lies at and after an offset in data.
func from(data []byte, offset uint64) cursor {
	c := cursor{data: data}
	c.bytes(offset)
	return c
}
