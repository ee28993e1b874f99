package resident

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

const deletedSuffix = " (deleted)"

// A mapping is a line of /proc/PID/maps.
type mapping struct {
	span
	perms  string
	device uint32
	inode  uint64
	name   string
}

func (m *mapping) shared() bool       { return m.perms[3] == 's' }
func (m *mapping) writable() bool     { return m.perms[1] == 'w' }
func (m *mapping) inaccessible() bool { return m.perms[:3] == "---" }

// anonymous reports whether m is private memory with no file behind it.
func (m *mapping) anonymous() bool { return m.device == 0 && m.inode == 0 }

// anonymousShared reports whether m came from MAP_SHARED|MAP_ANONYMOUS.
func (m *mapping) anonymousShared() bool {
	return m.name == "/dev/zero"+deletedSuffix || strings.HasPrefix(m.name, "[anon_shmem:")
}

// eachMapping visits the mappings in order, without overlap, until visit returns false.
func (p *Process) eachMapping(visit func(mapping) bool) error {
	lines := bufio.NewScanner(io.NewSectionReader(p.maps, 0, math.MaxInt64))
	lines.Buffer(nil, 1<<20)
	var end uint64
	for lines.Scan() {
		m, err := parseMapping(lines.Text())
		if err != nil {
			return err
		}
		// A mapping that grows between two reads is listed again.
		if m.start = max(m.start, end); m.start >= m.end || m.name == "[vsyscall]" {
			continue
		}
		if end = m.end; !visit(m) {
			break
		}
	}
	return lines.Err()
}

func parseMapping(line string) (mapping, error) {
	rest := line
	next := func(sep string) (field string) {
		field, rest, _ = strings.Cut(rest, sep)
		return field
	}
	var errs error
	integer := func(sep string, base int) uint64 {
		n, err := strconv.ParseUint(next(sep), base, 64)
		errs = errors.Join(errs, err)
		return n
	}
	var m mapping
	m.start, m.end = integer("-", 16), integer(" ", 16)
	m.perms = next(" ")
	next(" ") // the offset
	m.device = device(integer(":", 16), integer(" ", 16))
	m.inode = integer(" ", 10)
	m.name = strings.TrimLeft(rest, " ")
	if errs != nil || len(m.perms) != 4 {
		return m, fmt.Errorf("malformed mapping %q", line)
	}
	return m, nil
}

// brkArea returns the memory that brk has given, which may be several mappings.
func brkArea(mappings []mapping, l layout) span {
	area := span{l.brk, l.brk}
	for _, m := range mappings {
		if m.name == "[heap]" {
			area.end = max(area.end, m.end)
		}
	}
	return area
}

// readBrkEnd returns where the brk area ends now.
func (p *Process) readBrkEnd() (uint64, error) {
	end := p.layout.brk
	err := p.eachMapping(func(m mapping) bool {
		if m.name == "[heap]" {
			end = max(end, m.end)
		}
		return m.start <= end
	})
	return end, err
}
