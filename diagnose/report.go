package diagnose

import (
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Report is what the exporters show.
type Report struct {
	Job       record.Job
	Processes []Process
	// Findings come worst first.
	Findings []Finding
}

// A Process is a traced process, and what was inferred of it.
type Process struct {
	record.Process
	Timeline *phase.Timeline
	// Judged is set once enough steps were seen for "no leak" to mean something.
	Judged bool
}
