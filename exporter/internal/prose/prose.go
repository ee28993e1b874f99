// Package prose puts reports into words, which the terminal and the HTML page each lay out in their way.
//
// All the text that it returns is printable, whatever the job has called things.
package prose

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
)

// A Section is the blocks on one subject.
type Section struct {
	Topic Topic
	// Finding is set for a Finding and its Detail, and Process for those, a Peak and a Process.
	Finding *cluster.Finding
	Process *diagnose.Process
	Blocks  []Block
}

// A Topic is what a section is about.
type Topic string

// The topics.
const (
	// Verdict is on the whole: that nothing was found, or what has been left out.
	Verdict Topic = "verdict"
	Finding Topic = "finding"
	// Peak is what the highest peak holds, and what would make it fit.
	Peak Topic = "peak"
	// Detail is what is too long for the first screen: a post-mortem, or a whole stack.
	Detail  Topic = "detail"
	Ranks   Topic = "ranks"
	Process Topic = "process"
	// Shared is the ledgers and files that several processes have a part in.
	Shared Topic = "shared"
)

// A Block is a line, or a table.
type Block struct {
	Kind        Kind
	Label, Text string
	// Tone and Aside are those of a verdict.
	Tone  Tone
	Aside string
	// Grid is set for a Table.
	Grid
}

// A Kind is a way to lay out a block.
type Kind string

// The kinds.
const (
	// Title begins a subject. Its Label, if any, is a verdict.
	Title Kind = "title"
	// Remark stands under a title.
	Remark Kind = "remark"
	// Field has a label, and prose that can be wrapped. With no label, it goes on from the one before.
	Field Kind = "field"
	// Place is a field whose text is names and figures, and Source one that is a line of code.
	Place  Kind = "place"
	Source Kind = "source"
	Table  Kind = "table"
	Space  Kind = "space"
)

// A Tone says whether a verdict is good news.
type Tone string

// The tones. Most blocks have none.
const (
	Plain   Tone = "plain"
	Good    Tone = "good"
	Caution Tone = "caution"
	Bad     Tone = "bad"
)
