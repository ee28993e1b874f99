// Package record is memphase's data model. Package recfile stores it.
//
// A record states what was seen, not what it means: it knows intervals and
// stacks, and nothing of phases, steps or leaks. Those are inferred from it, so
// they can be inferred again with other rules.
package record

import "time"

// A Recording is everything that was seen of one job.
type Recording struct {
	Job Job
	// Processes are in order of appearance.
	Processes []*History
	// Sent says how much of the recording has reached which back end.
	Sent []Sent
}

// A Job describes a recording as a whole.
type Job struct {
	// ID is random, and tells this recording from all others.
	ID   string
	Name string
	Host string
	// Version is the version of the memphase that made the recording.
	Version string
	Start   time.Time
	// End is zero while the recording grows, and if memphase was killed.
	End time.Time
	// PhaseRules and StepRule are the user's --phase and --step arguments.
	PhaseRules []string
	StepRule   string
	// RuleFiles are the files that --rules named.
	RuleFiles []RuleFile
	// MaxOverhead is the share of a process's time that probes were to keep to, or zero if that is not known.
	MaxOverhead float64
}

// A RuleFile is a file of the user's rules, as it was when it was read.
type RuleFile struct {
	Name, Text string
}

// A History is a process and its intervals, oldest first.
type History struct {
	Process   Process
	Intervals []Interval
	// Readings are oldest first. A reading of a GPU or a cgroup is in the history of one of its processes.
	Readings []Reading
	// SharedFiles may describe a file many times, and so may other histories.
	SharedFiles []SharedFile
	// Searches are the latest few, oldest first.
	Searches []Search
	// Snapshots are the latest few of each kind, in the order in which they were written.
	Snapshots []Snapshot
	// Maps has the latest for each GPU and trigger.
	Maps []RecordedMap
}

// An Update brings the history of a process up to date.
type Update struct {
	// Process replaces the earlier description with the same ID. One that has an
	// Ending should be the last.
	Process Process
	// Intervals are added to the history.
	Intervals []Interval
	// Unsettled are changes that have happened, and that a later interval will
	// carry. They replace the unsettled changes of the previous update. A reader finds them on
	// the last interval.
	Unsettled []Change
	// The rest are added to the history too.
	Readings    []Reading
	SharedFiles []SharedFile
	Searches    []Search
	Snapshots   []Snapshot
	Maps        []RecordedMap
}

// Extend makes u stand for itself and the next update of the same process, as far as
// a recording would keep them. It appends to u's lists, which must be u's own.
func (u *Update) Extend(next Update) {
	searches := append(u.Searches, next.Searches...)
	// The fields have no names here, so that this does not compile without a new one.
	*u = Update{
		next.Process,
		append(u.Intervals, next.Intervals...),
		next.Unsettled,
		append(u.Readings, next.Readings...),
		append(u.SharedFiles, next.SharedFiles...),
		searches[max(0, len(searches)-KeptSearches):],
		AddSnapshots(u.Snapshots, next.Snapshots...),
		AddMaps(u.Maps, next.Maps...),
	}
}

// Sent marks how far the spans of a process have been delivered to a back end.
type Sent struct {
	// Endpoint names the back end, without credentials.
	Endpoint string
	Process  ProcessID
	// Through is the end of the last step that was delivered.
	Through time.Time
	// Findings holds the keys of the findings that the back end believes in.
	Findings []string
}
