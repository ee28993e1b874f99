package holder

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A usage is a holder, and how much it has of the memory in question.
type usage struct {
	record.Holder
	role          record.Role
	pool          record.Pool
	bytes, blocks int64
	// unseen is the part of bytes whose birth was not seen, and size is the whole of a container whose bytes are its growth.
	unseen, size int64
	// A container of small objects has their types, and is set beside what it was in an earlier search.
	types []string
	was   *usage
	since *record.Search
	// common is set if the path is only what several have in common.
	common bool
	// piles is set if it is known to gain blocks, and not to enlarge those that it has.
	piles bool
	// rest and foreign are as in [diagnose.Item].
	rest, foreign bool
}

func (u *usage) key() string {
	return fmt.Sprint(u.Key(), "\x00", u.role, u.pool, u.foreign)
}

// isFull reports whether the path leads through a deque that has reached its maxlen.
func (u *usage) isFull() bool {
	return slices.ContainsFunc(u.Path, func(l record.Link) bool { return l.Limit > 0 && l.Length >= l.Limit })
}

// leading returns the largest of some usages, if it has over half of a whole. The second
// largest counts and is returned with it if it has a fifth.
func leading(usages []usage, whole int64) []usage {
	n := min(len(usages), 1)
	if len(usages) > 1 && 5*usages[1].bytes >= whole {
		n = 2
	}
	if n == 0 || 2*commonPath(usages[:n]).bytes <= whole {
		return nil
	}
	return usages[:n]
}

// wholeVariable returns the first few of all usages, or in their place the path that they share with the
// others under the same variable, if those others have over a tenth. A checkpoint has its parts under one variable.
func wholeVariable(first, all []usage) []usage {
	if len(first) == 0 || len(commonPath(first).Path) == 0 {
		return first
	}
	whole := commonPath(slices.DeleteFunc(slices.Clone(all), func(u usage) bool { return len(commonPath([]usage{first[0], u}).Path) == 0 }))
	if 10*commonPath(first).bytes < 9*whole.bytes {
		return []usage{whole}
	}
	return first
}

// sameAs returns the one of some usages that is u at another time, or nil.
func (u *usage) sameAs(others []usage) *usage {
	key := u.key()
	if i := slices.IndexFunc(others, func(other usage) bool { return other.key() == key }); i >= 0 {
		return &others[i]
	}
	return nil
}

// foldSiblings merges usages whose paths differ in one name, if there are at least so many. The largest comes first.
func foldSiblings(usages []usage, least int) []usage {
	longest := 0
	for _, u := range usages {
		longest = max(longest, len(u.Path))
	}
	for at := longest - 1; at > 0; at-- {
		wild := slices.Clone(usages)
		siblings := make(map[string]int)
		for i := range wild {
			if u := &wild[i]; at < len(u.Path) {
				u.Path = slices.Clone(u.Path)
				u.Path[at].Text = wildcard(u.Path[at].Text)
				siblings[u.key()]++
			}
		}
		for i := range wild {
			if siblings[wild[i].key()] < least {
				wild[i] = usages[i]
			}
		}
		usages = mergeEqual(wild)
	}
	usages = mergeEqual(usages)
	slices.SortStableFunc(usages, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	return usages
}

func wildcard(link string) string {
	if strings.HasPrefix(link, "[") {
		return "[*]"
	}
	return link[:strings.LastIndexByte(link, '.')+1] + "*"
}

func mergeEqual(usages []usage) (merged []usage) {
	places := make(map[string]int)
	for _, u := range usages {
		if i, ok := places[u.key()]; ok {
			m := &merged[i]
			m.bytes, m.blocks, m.unseen, m.size = m.bytes+u.bytes, m.blocks+u.blocks, m.unseen+u.unseen, m.size+u.size
		} else {
			places[u.key()], merged = len(merged), append(merged, u)
		}
	}
	return merged
}

// commonPath returns the path that some usages have in common, which may be empty.
func commonPath(usages []usage) usage {
	all := usage{Holder: record.Holder{Kind: record.ByReference, Path: usages[0].Path, Scope: usages[0].Scope}, common: true}
	for _, u := range usages {
		n := 0
		for u.Scope == all.Scope && n < min(len(all.Path), len(u.Path)) && all.Path[n].Text == u.Path[n].Text {
			n++
		}
		all.Path, all.bytes, all.blocks = all.Path[:n], all.bytes+u.bytes, all.blocks+u.blocks
	}
	return all
}

// container returns the index of the link that says most: the outermost that has
// grown, or else the longest. It is -1 if the path has no container.
func (u *usage) container(earlier *usage) (at int, grown int64) {
	at = -1
	for i, link := range u.Path {
		if earlier != nil && i < len(earlier.Path) && link.Container != "" && link.Length > earlier.Path[i].Length {
			return i, link.Length - earlier.Path[i].Length
		}
		// The blocks of a path that ends in containers are their tables. If those pile up, so do the containers.
		isEntry := u.piles && u.blocks > 1 && i == len(u.Path)-1
		if link.Container != "" && (at < 0 || link.Length > u.Path[at].Length && !isEntry) {
			at = i
		}
	}
	return at, 0
}

// whenEmpty returns the usage as it was before its first block, if it is one
// container whose every entry has some. Otherwise its growth takes two searches.
func (u *usage) whenEmpty() *usage {
	at, _ := u.container(nil)
	if u.Kind != record.ByReference || at < 0 || at+1 == len(u.Path) || u.Path[at+1].Text != "[*]" ||
		strings.Count(u.Expression(), "*") != 1 || 10*u.blocks < 9*u.Path[at].Length {
		return nil
	}
	empty := &usage{Holder: record.Holder{Path: slices.Clone(u.Path)}}
	empty.Path[at].Length = 0
	return empty
}

// describe returns the holder as a report has it, and how many entries its container has gained since an earlier search.
func (u *usage) describe(earlier *usage) (h diagnose.Holder, entries int64) {
	h = diagnose.Holder{Holder: u.Holder, Common: u.common, Role: u.role, Blocks: u.blocks, Types: u.types}
	h.Container, entries = u.container(earlier)
	return h, entries
}
