package python

import (
	"encoding/binary"
	"fmt"
	"io"
)

func read(memory io.ReaderAt, address, size, limit uint64) ([]byte, error) {
	if size > limit {
		return nil, fmt.Errorf("object at %#x claims %d bytes", address, size)
	}
	data := make([]byte, size)
	if _, err := memory.ReadAt(data, int64(address)); err != nil {
		return nil, fmt.Errorf("read %#x: %w", address, err)
	}
	return data, nil
}

func readBytes(memory io.ReaderAt, address uint64) ([]byte, error) {
	header, err := read(memory, address, bytesData, bytesData)
	if err != nil {
		return nil, err
	}
	return read(memory, address+bytesData, binary.LittleEndian.Uint64(header[objectSize:]), maxLineTable)
}

// ReadString returns the start of the string object at an address.
func (in *Interpreter) ReadString(memory io.ReaderAt, address uint64) (string, error) {
	return in.ReadText(memory, address, maxName)
}

// ReadText returns up to so many characters of the string object at an address.
func (in *Interpreter) ReadText(memory io.ReaderAt, address, most uint64) (string, error) {
	header, err := read(memory, address, stringState+1, maxName)
	if err != nil {
		return "", err
	}
	const compact, ascii = 1 << 5, 1 << 6
	length := min(binary.LittleEndian.Uint64(header[objectSize:]), most)
	state := header[stringState]
	width := uint64(state >> 2 & 7)
	if state&compact == 0 || width != 1 && width != 2 && width != 4 {
		return "", fmt.Errorf("no compact string at %#x", address)
	}
	if state&ascii != 0 {
		data, err := read(memory, address+uint64(in.asciiData), length, most)
		return string(data), err
	}

	data, err := read(memory, address+uint64(in.wideData), length*width, 4*most)
	if err != nil {
		return "", err
	}
	runes := make([]rune, length)
	for i, b := range data {
		runes[uint64(i)/width] |= rune(b) << (uint64(i) % width * 8)
	}
	return string(runes), nil
}

// readWord returns zero for what cannot be read.
func readWord(memory io.ReaderAt, address uint64) uint64 {
	data, err := read(memory, address, 8, 8)
	if err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(data)
}

func isCodeType(memory io.ReaderAt, kind uint64) bool {
	const want = "code\x00"
	name, _ := read(memory, readWord(memory, kind+typeName), uint64(len(want)), maxName)
	return string(name) == want
}

func isString(memory io.ReaderAt, object uint64) bool {
	kind := readWord(memory, object+objectType)
	return isType(memory, kind) && readWord(memory, kind+typeFlags)&unicodeSubclass != 0
}

// isType follows types of types to type itself, which is its own.
func isType(memory io.ReaderAt, address uint64) bool {
	for range 4 {
		next := readWord(memory, address+objectType)
		if next == 0 || next == address {
			return next != 0
		}
		address = next
	}
	return false
}

// looksFreed reports whether an object's reference count and type may be what
// an allocator has left there: a count of zero, or links to other free blocks.
func looksFreed(memory io.ReaderAt, count, kind uint64) bool {
	// No address is this low, even after glibc has shifted it to hide a link.
	const lowestLink = 1 << 10
	// 3.14 keeps flags at the top of the count.
	count &= 1<<48 - 1
	// A program with a fixed address has its heap in the range of counts. But
	// glibc, whose heap that is, overwrites the type as well.
	return count == 0 || count >= 1<<32 || count >= lowestLink && !isType(memory, kind)
}
