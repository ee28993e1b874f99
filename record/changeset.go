package record

// A ChangeSet sums changes by origin. Its zero value is empty.
type ChangeSet struct {
	sums  []Change
	index map[Origin]int
}

// Add adds changes to the sums.
func (s *ChangeSet) Add(changes ...Change) {
	for _, c := range changes {
		// Most of an interval's blocks have died in it.
		if c.Bytes == 0 && c.Blocks == 0 {
			continue
		}
		if i, ok := s.index[c.Origin]; ok {
			s.sums[i].Bytes += c.Bytes
			s.sums[i].Blocks += c.Blocks
			continue
		}
		if s.index == nil {
			s.index = make(map[Origin]int)
		}
		s.index[c.Origin] = len(s.sums)
		s.sums = append(s.sums, c)
	}
}

// List returns the sums that are not zero, in order of first appearance.
func (s *ChangeSet) List() []Change {
	var list []Change
	for _, c := range s.sums {
		if c.Bytes != 0 || c.Blocks != 0 {
			list = append(list, c)
		}
	}
	return list
}

// Take returns the list, and empties the set.
func (s *ChangeSet) Take() []Change {
	list := s.List()
	s.sums = s.sums[:0]
	clear(s.index)
	return list
}
