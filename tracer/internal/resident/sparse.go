package resident

import (
	"cmp"
	"slices"
	"strings"
)

// unplaced counts resident bytes that lie somewhere in a run too vast to read.
type unplaced struct {
	run
	bytes int64
}

const (
	// Reading the entries of this much empty address space takes a few milliseconds.
	holeAllowance = 4 << 30
	// A mapping is worth reading if at least one page in so many is resident.
	maxSparseness = 64
	// How far the kernel's counters may lag.
	counterSlack = 256 << 10
)

// scanWithoutSearch serves kernels before 6.7, where a hole costs 2 MiB of
// entries for each GiB. It leaves the largest mappings for last, and turns to
// smaps, which skips holes, only if resident memory is still missing by then.
func (p *Process) scanWithoutSearch(s *scanner, rss int64) error {
	bySize := slices.Clone(s.mappings)
	slices.SortFunc(bySize, func(a, b mapping) int { return cmp.Compare(a.size(), b.size()) })
	allowance := holeAllowance + 4*uint64(rss)
	postponed := map[uint64]bool{}
	for _, m := range bySize {
		if m.inaccessible() || m.size() > allowance {
			postponed[m.start] = true
			continue
		}
		allowance -= m.size()
		if err := s.scanMapping(&m); err != nil {
			return err
		}
	}
	if len(postponed) == 0 || s.found+counterSlack >= rss {
		return nil
	}

	smaps, err := p.read("smaps")
	if err != nil {
		return err
	}
	allowance = holeAllowance
	for smaps != "" {
		// VmFlags is the last line of each mapping's record.
		record, rest, _ := strings.Cut(smaps, "\nVmFlags:")
		_, smaps, _ = strings.Cut(rest, "\n")
		header, _, _ := strings.Cut(record, "\n")
		listed, err := parseMapping(header)
		if err != nil {
			return err
		}
		resident := number(record, "Rss") << 10
		if resident == 0 || !postponed[listed.start] {
			continue
		}
		delete(postponed, listed.start)
		// Keep to the mapping as first seen, so that no page is scanned twice.
		i, _ := slices.BinarySearchFunc(s.mappings, listed.start, func(m mapping, start uint64) int {
			return cmp.Compare(m.start, start)
		})
		m := &s.mappings[i]
		if holes := m.size() - min(m.size(), maxSparseness*uint64(resident)); holes <= allowance {
			allowance -= holes
			if err := s.scanMapping(m); err != nil {
				return err
			}
		} else if listed.end == m.end {
			s.addUnplaced(m, record)
		}
	}
	return nil
}

// addUnplaced takes a mapping's resident bytes from its record in smaps.
func (s *scanner) addUnplaced(m *mapping, record string) {
	anon := number(record, "Anonymous") << 10
	cow := min(anon, (number(record, "Shared_Clean")+number(record, "Shared_Dirty"))<<10)
	s.sharesAnon = s.sharesAnon || cow > 0
	for _, u := range []unplaced{
		{run{m.span, ownPage}, anon - cow},
		{run{m.span, cowPage}, cow},
		{run{m.span, s.mounts.fileKind(m)}, number(record, "Rss")<<10 - anon},
	} {
		if u.bytes > 0 {
			s.unplaced = append(s.unplaced, u)
		}
	}
}
