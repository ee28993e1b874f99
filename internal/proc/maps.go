package proc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End uint64
	Perms      Perms
	// Offset is where in the file the mapping starts.
	Offset uint64
	// Device and Inode identify the file, as stat does. Both are zero for private anonymous memory.
	Device, Inode uint64
	// Path is the file's path, a name such as "[heap]", or empty.
	Path string
}

// Perms are the permissions of a mapping.
type Perms struct{ Read, Write, Execute, Shared bool }

// Size returns the length in bytes.
func (m Mapping) Size() uint64 { return m.End - m.Start }

// Contains reports whether an address lies in the mapping.
func (m Mapping) Contains(address uint64) bool { return m.Start <= address && address < m.End }

// Mappings returns all the mappings, as [Maps.Each] visits them. It can hang.
func (p Process) Mappings() ([]Mapping, error) {
	maps, err := p.OpenMaps()
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	var all []Mapping
	err = maps.Each(func(m Mapping) bool {
		all = append(all, m)
		return true
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Maps is an open /proc/PID/maps. It belongs to one address space, and is empty after an exec.
type Maps struct{ file *os.File }

// OpenMaps opens the list of mappings, to stream it or to read it more than once.
func (p Process) OpenMaps() (*Maps, error) {
	file, err := p.open("maps", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return &Maps{file}, nil
}

// Close closes the file.
func (m *Maps) Close() error { return m.file.Close() }

// maxLine bounds a line of maps or smaps. A path there can be far longer than PATH_MAX.
const maxLine = 1 << 20

func scanLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	return lines
}

// Each visits the mappings in order of address until visit returns false, holding one line at a time.
// The process runs on meanwhile, so a mapping that grows may be visited twice. Each can hang.
func (m *Maps) Each(visit func(Mapping) bool) error {
	lines := scanLines(io.NewSectionReader(m.file, 0, math.MaxInt64))
	for lines.Scan() {
		mapping, err := parseMapping(lines.Text())
		if err != nil {
			return err
		}
		if !visit(mapping) {
			break
		}
	}
	return lines.Err()
}

func parseMapping(line string) (Mapping, error) {
	rest := line
	upTo := func(separator string) (field string) {
		field, rest, _ = strings.Cut(rest, separator)
		return field
	}
	var n numbers
	var m Mapping
	m.Start, m.End = n.uint(upTo("-"), 16), n.uint(upTo(" "), 16)
	perms := upTo(" ")
	m.Offset = n.uint(upTo(" "), 16)
	m.Device = unix.Mkdev(uint32(n.uint(upTo(":"), 16)), uint32(n.uint(upTo(" "), 16)))
	m.Inode = n.uint(upTo(" "), 10)
	m.Path = strings.TrimLeft(rest, " ")
	if n.err != nil || len(perms) != len("rwxp") {
		return Mapping{}, fmt.Errorf("malformed mapping %q", line)
	}
	m.Perms = Perms{Read: perms[0] == 'r', Write: perms[1] == 'w', Execute: perms[2] == 'x', Shared: perms[3] == 's'}
	return m, nil
}

func mapFile(start, end uint64) string { return fmt.Sprintf("map_files/%x-%x", start, end) }

// OpenMapped opens the very file that is mapped from start to end, and so never a path that the process chose.
// It takes CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN. It can hang, and it waits for the file system.
func (p Process) OpenMapped(start, end uint64) (*os.File, error) {
	// Merely to open a device can set it going.
	if stat, err := p.StatMapped(start, end); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errors.New("not a regular file")
	}
	// Without O_NONBLOCK, a lease on the file would hold this up.
	return p.open(mapFile(start, end), unix.O_RDONLY|unix.O_NONBLOCK)
}

// LocateMapped is OpenMapped for an O_PATH descriptor, of which the file system hears nothing.
func (p Process) LocateMapped(start, end uint64) (*os.File, error) {
	return p.open(mapFile(start, end), unix.O_PATH)
}

// StatMapped returns the type, device, inode, links and sizes of the file that is mapped from start to end.
// It takes the same capabilities as OpenMapped, and can hang.
func (p Process) StatMapped(start, end uint64) (unix.Statx_t, error) {
	return p.statTarget(mapFile(start, end))
}

// A MappingUsage is a record of /proc/PID/smaps. Sizes are in bytes.
type MappingUsage struct {
	Mapping
	// Anonymous is the part of Resident that belongs to no file, and Shared the part that is mapped elsewhere too.
	Resident, Anonymous, Shared int64
}

// MappingUsages makes the kernel walk every resident page under the mmap lock. It can hang.
func (p Process) MappingUsages() ([]MappingUsage, error) {
	file, err := p.open("smaps", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	var usages []MappingUsage
	var u MappingUsage
	var n numbers
	lines := scanLines(file)
	for lines.Scan() {
		if u.Mapping, err = parseMapping(lines.Text()); err != nil {
			return nil, err
		}
		// VmFlags is the last line of each record.
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "VmFlags:") {
			key, value, _ := strings.Cut(lines.Text(), ":")
			value = strings.TrimSpace(value)
			switch key {
			case "Rss":
				u.Resident = n.size(value)
			case "Anonymous":
				u.Anonymous = n.size(value)
			case "Shared_Clean", "Shared_Dirty":
				u.Shared += n.size(value)
			}
		}
		usages, u = append(usages, u), MappingUsage{}
	}
	return usages, errors.Join(lines.Err(), n.err)
}

// ProportionalAnon returns the anonymous resident bytes, with each page divided among the processes that share it.
// It makes the kernel walk every resident page, and can hang.
func (p Process) ProportionalAnon() (int64, error) {
	text, err := p.read("smaps_rollup", NoLimit)
	if err != nil {
		return 0, err
	}
	var n numbers
	var bytes int64
	for key, value := range keyValues(text) {
		if key == "Pss_Anon" {
			bytes = n.size(value)
		}
	}
	return bytes, n.err
}
