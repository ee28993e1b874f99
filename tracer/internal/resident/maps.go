package resident

import (
	"strings"

	"github.com/memphase/memphase/internal/proc"
)

// A mapping is a [proc.Mapping] in this package's terms.
type mapping struct {
	span
	perms  proc.Perms
	device uint32
	inode  uint64
	name   string
}

func (m *mapping) inaccessible() bool { return !m.perms.Read && !m.perms.Write && !m.perms.Execute }

// anonymous reports whether m is private memory with no file behind it.
func (m *mapping) anonymous() bool { return m.device == 0 && m.inode == 0 }

// anonymousShared reports whether m came from MAP_SHARED|MAP_ANONYMOUS.
func (m *mapping) anonymousShared() bool {
	return m.name == "/dev/zero"+proc.DeletedSuffix || strings.HasPrefix(m.name, "[anon_shmem:")
}

// managed reports whether m is of the device through which NVIDIA's driver maps managed memory.
func (m *mapping) managed() bool { return m.perms.Shared && strings.HasSuffix(m.name, "/nvidia-uvm") }

// eachMapping visits the mappings in order, without overlap, until visit returns false.
func (p *Process) eachMapping(visit func(mapping) bool) error {
	var end uint64
	return p.maps.Each(func(m proc.Mapping) bool {
		// A mapping that grows between two reads is listed again.
		start := max(m.Start, end)
		if start >= m.End || m.Path == "[vsyscall]" {
			return true
		}
		end = m.End
		return visit(mapping{span{start, end}, m.Perms, kernelDevice(m.Device), m.Inode, m.Path})
	})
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
