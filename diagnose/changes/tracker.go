// Package changes works out which findings are new, revised or withdrawn, from one
// diagnosis of a running job to the next.
//
// A [Tracker] does that for every output. Outputs differ in what they show of a finding, and so in
// what counts as a revision: an [Announcer] has the rules for lines of text, and spans have their own.
package changes

import (
	"maps"
	"slices"
)

// A Kind is what can happen to a finding.
type Kind string

// The kinds. Spans show the first three by these names.
const (
	Raised    Kind = "raised"
	Revised   Kind = "revised"
	Withdrawn Kind = "withdrawn"
	// HolderNamed happens once to a problem, when a search first says what holds its memory.
	HolderNamed Kind = "holder named"
	Unchanged   Kind = ""
)

// Shown is what an output shows of a finding.
type Shown[S any] interface {
	// Revises reports whether the output should tell of the difference from what it showed before.
	Revises(before S) bool
	// Lasts reports whether the finding is never to be withdrawn.
	Lasts() bool
}

// An Entry is a finding that has been raised.
type Entry[S any] struct {
	// ID counts from 1, in the order in which findings were raised.
	ID int
	// Shown is from the latest call of Show.
	Shown S
}

// A Tracker follows the findings that one output has shown, each under one or more names. For
// each diagnosis, call Show or Hold on every finding, and then Sweep. The zero value is empty.
type Tracker[S Shown[S]] struct {
	byName map[string]*Entry[S]
	// standing has the names that were given since the last Sweep.
	standing map[string]bool
	lastID   int
}

// Show takes a finding that stands, and says whether it is Raised, Revised or Unchanged. The finding
// is recognized by any of the names. It is filed under the first, and stays under its earlier ones.
func (t *Tracker[S]) Show(shown S, names ...string) (kind Kind, id int) {
	t.Hold(names...)
	entry := t.find(names)
	switch {
	case entry == nil:
		t.lastID++
		kind, entry = Raised, &Entry[S]{ID: t.lastID}
	case shown.Revises(entry.Shown):
		kind = Revised
	}
	entry.Shown = shown
	t.file(names[0], entry)
	return kind, entry.ID
}

// Alias files the finding that is under a name under another too.
func (t *Tracker[S]) Alias(name, other string) { t.file(other, t.byName[name]) }

// Hold keeps a finding from being withdrawn by the next Sweep, and neither raises nor revises it.
func (t *Tracker[S]) Hold(names ...string) {
	if t.standing == nil {
		t.standing = make(map[string]bool)
	}
	for _, name := range names {
		t.standing[name] = true
	}
}

// HoldIf is [Tracker.Hold] for all the findings that were last shown in some way.
func (t *Tracker[S]) HoldIf(holds func(S) bool) {
	for name, entry := range t.byName {
		if holds(entry.Shown) {
			t.Hold(name)
		}
	}
}

// Restore files a finding that an earlier run of memphase has raised. The next Sweep can withdraw it.
func (t *Tracker[S]) Restore(shown S, name string) {
	t.lastID++
	t.file(name, &Entry[S]{t.lastID, shown})
}

// Sweep withdraws the findings none of whose names were given since the last Sweep.
// It returns them in the order of their names.
func (t *Tracker[S]) Sweep() (withdrawn []*Entry[S]) {
	stands := make(map[*Entry[S]]bool)
	for name, entry := range t.byName {
		stands[entry] = stands[entry] || t.standing[name] || entry.Shown.Lasts()
	}
	t.standing = nil
	for _, name := range t.Names() {
		entry := t.byName[name]
		if stands[entry] {
			continue
		}
		delete(t.byName, name)
		if !slices.Contains(withdrawn, entry) {
			withdrawn = append(withdrawn, entry)
		}
	}
	return withdrawn
}

// Knows reports whether a finding is filed under any of the names.
func (t *Tracker[S]) Knows(names ...string) bool { return t.find(names) != nil }

// Names returns the names in use, in order.
func (t *Tracker[S]) Names() []string { return slices.Sorted(maps.Keys(t.byName)) }

// Len counts the names in use.
func (t *Tracker[S]) Len() int { return len(t.byName) }

func (t *Tracker[S]) find(names []string) *Entry[S] {
	for _, name := range names {
		if entry := t.byName[name]; entry != nil {
			return entry
		}
	}
	return nil
}

func (t *Tracker[S]) file(name string, entry *Entry[S]) {
	if t.byName == nil {
		t.byName = make(map[string]*Entry[S])
	}
	t.byName[name] = entry
}
