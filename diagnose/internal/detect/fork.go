package detect

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/record"
)

const (
	// leastCopied is more than any fork copies as it gets going.
	leastCopied = noteworthy / 2
	// fewForkSteps leave it in doubt whether the copying goes on.
	fewForkSteps = 8
)

// copiedPages proposes a fork that makes its own copy of its parent's memory, page by page.
func copiedPages(in *Input) []candidate {
	p := in.Process
	scans, steps, all := p.Readings.Scans(), growth.JudgedSteps(p), growth.Sum(in.Growth.Sites.Views[record.Copied])
	if scans == nil || all.Changes == nil || !growth.Judged(p) {
		return nil
	}
	// A worker may read the same few pages for long, as in a first epoch over a small part of the data. And
	// the copying slows down as ever more of what it reads has been copied.
	course, onset := all.CourseOf(p), 1
	goesOn := course.Shape == growth.Steady || course.Shape != growth.Plateau && all.GrowsThroughout(1, steps)
	if course.Shape == growth.Steady && !all.GrowsThroughout(1, steps) {
		onset = course.After
	}
	sampled := all.Growth(onset, steps).Bytes
	// A write can fault for other reasons, so the RSS scans must show a quarter of the copies that were made by then.
	first, last := scans.Ends(p.Steady())
	scanned := max(last.Lines[record.CopiedSinceFork], first.Lines[record.Inherited]-last.Lines[record.Inherited])
	if !goesOn || sampled < leastCopied || scanned < max(all.Growth(onset, p.Timeline.StepAt(last.Time)).Bytes, leastCopied)/4 {
		return nil
	}

	stack, share := fastestStack(in, record.Copied, steps)
	f := newNote(p, diagnose.Leak, record.Python.OnHost(), stack)
	f.Severity, f.Confidence, f.Advice.Remedy = diagnose.Problem, confidence(p, share < clearShare, steps < fewForkSteps), diagnose.AvoidCopyOnWrite
	f.Bytes, f.BytesPerStep, f.Blockless = sampled, sampled/int64(steps-onset), true
	if onset > 1 {
		f.FirstStep = onset + 1
	}
	resident := p.Timeline.Totals.Boundary().Level(record.ResidentAnon.OnHost()) - p.Timeline.Totals.Settled().Level(record.ResidentAnon.OnHost())
	f.AddEvidence(diagnose.CopyOnWrite{Steps: p.Timeline.Count, Copied: sampled, Inherited: last.Lines[record.Inherited], ResidentChange: max(resident, -resident)})
	if stack != nil {
		f.AddEvidence(diagnose.ShareOfCopies{Share: share})
	}
	return propose(copiedPagesPriority, f)
}
