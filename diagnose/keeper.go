package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// A keeper is a holder, and how much it has of the memory in question.
type keeper struct {
	record.Holder
	role          record.Role
	pool          record.Pool
	bytes, blocks int64
	// unseen is the part of bytes whose birth was not seen, and size the whole of a hoard whose bytes are its growth.
	unseen, size int64
	// A hoard has the types of its objects, and is set beside what it was in an earlier search.
	types []string
	was   *keeper
	since *record.Search
	// vague is set if the path is only what several have in common.
	vague bool
}

func (k *keeper) key() string {
	return fmt.Sprint(k.Key(), "\x00", k.role, k.pool)
}

// isFull reports whether the path leads through a deque that has reached its maxlen.
func (k *keeper) isFull() bool {
	return slices.ContainsFunc(k.Path, func(l record.Link) bool { return l.Limit > 0 && l.Length >= l.Limit })
}

// leading returns the first of some keepers, or the first two, if they have over half of a whole.
func leading(keepers []keeper, whole int64) []keeper {
	n := min(len(keepers), 1)
	if len(keepers) > 1 && 5*keepers[1].bytes >= whole {
		n = 2
	}
	if n == 0 || 2*underOne(keepers[:n]).bytes <= whole {
		return nil
	}
	return keepers[:n]
}

// sameAs returns the one of some keepers that is k at another time, or nil.
func (k *keeper) sameAs(others []keeper) *keeper {
	key := k.key()
	if i := slices.IndexFunc(others, func(other keeper) bool { return other.key() == key }); i >= 0 {
		return &others[i]
	}
	return nil
}

// foldSiblings merges keepers whose paths differ in one name, if there are at least so many. The largest comes first.
func foldSiblings(keepers []keeper, least int) []keeper {
	longest := 0
	for _, k := range keepers {
		longest = max(longest, len(k.Path))
	}
	for at := longest - 1; at > 0; at-- {
		wild := slices.Clone(keepers)
		siblings := make(map[string]int)
		for i := range wild {
			if k := &wild[i]; at < len(k.Path) {
				k.Path = slices.Clone(k.Path)
				k.Path[at].Text = wildcard(k.Path[at].Text)
				siblings[k.key()]++
			}
		}
		for i := range wild {
			if siblings[wild[i].key()] < least {
				wild[i] = keepers[i]
			}
		}
		keepers = mergeEqual(wild)
	}
	keepers = mergeEqual(keepers)
	slices.SortStableFunc(keepers, func(a, b keeper) int { return cmp.Compare(b.bytes, a.bytes) })
	return keepers
}

func wildcard(link string) string {
	if strings.HasPrefix(link, "[") {
		return "[*]"
	}
	return link[:strings.LastIndexByte(link, '.')+1] + "*"
}

func mergeEqual(keepers []keeper) (merged []keeper) {
	places := make(map[string]int)
	for _, k := range keepers {
		if i, ok := places[k.key()]; ok {
			m := &merged[i]
			m.bytes, m.blocks, m.unseen, m.size = m.bytes+k.bytes, m.blocks+k.blocks, m.unseen+k.unseen, m.size+k.size
		} else {
			places[k.key()], merged = len(merged), append(merged, k)
		}
	}
	return merged
}

// underOne returns the path that some keepers have in common, which may be empty.
func underOne(keepers []keeper) keeper {
	all := keeper{Holder: record.Holder{Kind: record.ByReference, Path: keepers[0].Path, Scope: keepers[0].Scope}, vague: true}
	for _, k := range keepers {
		n := 0
		for k.Scope == all.Scope && n < min(len(all.Path), len(k.Path)) && all.Path[n].Text == k.Path[n].Text {
			n++
		}
		all.Path, all.bytes, all.blocks = all.Path[:n], all.bytes+k.bytes, all.blocks+k.blocks
	}
	return all
}

// container returns the index of the link that says most: the outermost that has
// grown, or else the longest. It is -1 if the path has no container.
func (k *keeper) container(earlier *keeper) (at int, grown int64) {
	at = -1
	for i, link := range k.Path {
		if earlier != nil && i < len(earlier.Path) && link.Container != "" && link.Length > earlier.Path[i].Length {
			return i, link.Length - earlier.Path[i].Length
		}
		if link.Container != "" && (at < 0 || link.Length > k.Path[at].Length) {
			at = i
		}
	}
	return at, 0
}

// whenEmpty returns the keeper as it was before its first block, if it is one
// container whose every entry has some. Otherwise its growth takes two searches.
func (k *keeper) whenEmpty() *keeper {
	at, _ := k.container(nil)
	if k.Kind != record.ByReference || at < 0 || at+1 == len(k.Path) || k.Path[at+1].Text != "[*]" ||
		strings.Count(k.Expression(), "*") != 1 || 10*k.blocks < 9*k.Path[at].Length {
		return nil
	}
	empty := &keeper{Holder: record.Holder{Path: slices.Clone(k.Path)}}
	empty.Path[at].Length = 0
	return empty
}

// describe says who it is, in words that can follow "held by". pace puts the
// growth of a container since an earlier time into words, and may return "".
func (k *keeper) describe(earlier *keeper, pace func(entries int64) string) string {
	path, parameters := k.Expression(), english.Plural(int(k.blocks), "parameter", "")
	var text string
	switch {
	case k.Kind == record.ByUnknown:
		return "unknown: native code, or an object that was not found"
	case k.Kind == record.ByCycle:
		return fmt.Sprintf("nothing reachable: a cycle %s, waiting for the collector", strings.Join(slices.Concat(k.Cycle, k.Cycle[:min(1, len(k.Cycle))]), " -> "))
	case k.vague:
		text = "objects under " + path
	case k.Kind == record.ByGraph:
		text = "the autograd graph behind " + path
	case k.Kind == record.ByGradient:
		text = fmt.Sprintf("the .grad of %s under %s", parameters, path)
	case k.role == record.Parameter:
		text = parameters + " under " + path
	default:
		text = path
	}

	var details []string
	if at, grown := k.container(earlier); at >= 0 {
		detail := k.Path[at].Container + " of " + humanize.Comma(k.Path[at].Length)
		if limit := k.Path[at].Limit; limit > 0 {
			detail += ", at most " + humanize.Comma(limit)
		}
		if grown > 0 && pace(grown) != "" {
			detail += ", " + pace(grown)
		}
		details = append(details, detail)
	}
	if last := len(k.Path) - 1; k.types != nil && last > 0 && k.Path[last].Text == "[*]" && k.blocks >= 2*k.Path[last].Length {
		details = append(details, humanize.Comma(k.blocks)+" entries in all")
	}
	// A way through a library's internals does not show whose object it ends in.
	if hook := slices.IndexFunc(k.Path, func(l record.Link) bool { return strings.HasPrefix(l.Text, ".__") }); hook >= 0 {
		if own := slices.IndexFunc(k.Path[hook:], func(l record.Link) bool { return l.Own }); own >= 0 {
			details = append(details, "in a "+k.Path[hook+own].Type)
		}
	}
	if k.types != nil {
		details = append(details, "mostly "+english.OxfordWordSeries(k.types, "and"))
	}
	if k.Scope != "" {
		details = append(details, k.Scope)
	}
	if details == nil {
		return text
	}
	return text + " (" + strings.Join(details, "; ") + ")"
}

// perStep puts a container's growth into words.
func perStep(entries float64, unit string) string {
	switch {
	case entries <= 0 || math.IsInf(entries, 0) || math.IsNaN(entries):
		return ""
	case entries < 0.75:
		return fmt.Sprintf("+1 every %.0f %ss", max(1/entries, 2), unit)
	}
	return fmt.Sprintf("+%s a %s", humanize.Comma(int64(math.Round(entries))), unit)
}
