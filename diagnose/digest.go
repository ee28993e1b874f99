package diagnose

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const (
	// digestMagic changes when a field's meaning does, or when readers need a new field.
	digestMagic = "memphase digest 1\n"
	// maxUnpacked bounds what a forged digest can make a reader hold.
	maxUnpacked = 32 << 20
)

// A digest is a condensed report. It is stored as a gob, since names may hold any
// bytes, and under gzip, whose checksum shows damage.
type digest struct {
	Processes []digestProcess
	Findings  []Finding
	Ledgers   []SharedLedger
	Files     []digestFile
	Stacks    []record.Stack
}

type digestProcess struct {
	Process     record.Process
	Judged      bool
	Doubts      []string
	Outline     phase.Outline
	Conclusions conclusions
	Stakes      []Stake
	Overhead    Overhead
}

// A digestFile has its stack in a table, for thousands may share one.
type digestFile struct {
	File SharedFile
	// Stack counts from 1.
	Stack int
}

// Digest returns what [record.Writer.WriteDigest] should store. If an earlier run of
// memphase began the recording, earlier is the digest that it left, and otherwise nil.
func (r *Report) Digest(earlier []byte) []byte {
	// If that is no use, readers notice the processes that are missing.
	if past, err := FromDigest(r.Job, earlier); err == nil {
		for i := range past.Processes {
			p := &past.Processes[i]
			p.Ending = cmp.Or(p.Ending, record.Detached)
		}
		present := r.byBirth()
		r = Merge(past.Only(func(p *Process) bool { return present[birthOf(&p.Process)] == nil }), r)
	}
	r = r.Condense()

	d := digest{Findings: r.Findings, Ledgers: r.ledgers}
	for _, p := range r.Processes {
		d.Processes = append(d.Processes, digestProcess{p.Process, p.Judged, p.Doubts, r.outline(&p), *p.concluded, p.stakes, p.Overhead})
	}
	stacks := map[*record.Stack]int{nil: 0}
	for _, f := range r.files {
		id, ok := stacks[f.Stack]
		if !ok {
			d.Stacks = append(d.Stacks, *f.Stack)
			id, stacks[f.Stack] = len(d.Stacks), len(d.Stacks)
		}
		f.Stack = nil
		d.Files = append(d.Files, digestFile{f, id})
	}

	out := bytes.NewBufferString(digestMagic)
	packer := gzip.NewWriter(out)
	if errors.Join(gob.NewEncoder(packer).Encode(&d), packer.Close()) != nil {
		return nil // Readers can do without.
	}
	return out.Bytes()
}

// FromDigest returns the condensed report that a recording's digest holds. It does not trust the data.
func FromDigest(job record.Job, data []byte) (*Report, error) {
	if len(data) == 0 {
		return nil, errors.New("it has no digest")
	}
	packed, ok := bytes.CutPrefix(data, []byte(digestMagic))
	if !ok {
		return nil, errors.New("its digest is of another version of memphase")
	}
	var d digest
	if err := d.decode(packed); err != nil {
		return nil, fmt.Errorf("its digest is damaged (%.200w)", err)
	}

	r := &Report{Job: job, ledgers: d.Ledgers}
	for _, p := range d.Processes {
		r.Processes = append(r.Processes, Process{
			Process: p.Process, Timeline: p.Outline.Timeline(), Host: job.Host, Recording: job.ID,
			Judged: p.Judged, Doubts: p.Doubts, Overhead: p.Overhead, stakes: p.Stakes, concluded: &p.Conclusions,
		})
	}
	r.addFindings(d.Findings...)
	for _, f := range d.Files {
		if f.File.Stack = nil; f.Stack > 0 {
			f.File.Stack = &d.Stacks[f.Stack-1]
		}
		r.files = append(r.files, f.File)
	}
	return r, nil
}

func (d *digest) decode(packed []byte) error {
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(unpacker, maxUnpacked))
	if err != nil {
		return err
	}
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(d); err != nil {
		return err
	}
	return d.check()
}

// check rules out what the exporters take for granted.
func (d *digest) check() error {
	ids := make(map[record.ProcessID]bool)
	for _, p := range d.Processes {
		if ids[p.Process.ID] {
			return errors.New("a process is there twice")
		}
		ids[p.Process.ID] = true
		if err := p.Outline.Check(); err != nil {
			return err
		}
	}
	broken := func(s record.Stack) bool {
		return slices.ContainsFunc(s.Frames, func(f record.Frame) bool { return f.Function == nil })
	}
	if slices.ContainsFunc(d.Findings, func(f Finding) bool {
		return !ids[f.Process] || f.Stack == nil || broken(*f.Stack) || f.Kind == OutOfMemory && f.Postmortem == nil || f.Kind == CostlyRelease && f.Release == nil
	}) {
		return errors.New("a finding lacks its process or stack")
	}
	if slices.ContainsFunc(d.Stacks, broken) || slices.ContainsFunc(d.Files, func(f digestFile) bool { return f.Stack > len(d.Stacks) }) {
		return errors.New("a shared file lacks its stack")
	}
	return nil
}

// A birth identifies a process in a recording, whichever ID it has been given.
type birth struct {
	pid   int
	start int64
}

func birthOf(p *record.Process) birth {
	return birth{p.PID, p.Start.UnixNano()}
}

func (r *Report) byBirth() map[birth]*Process {
	processes := make(map[birth]*Process)
	for i := range r.Processes {
		processes[birthOf(&r.Processes[i].Process)] = &r.Processes[i]
	}
	return processes
}

// Behind returns the longest time that some of a recording's processes were watched
// for, and that the report knows nothing of.
func (r *Report) Behind(processes []record.Process) (behind time.Duration) {
	known := r.byBirth()
	var first, last time.Time
	for _, p := range known {
		if first.IsZero() || p.Start.Before(first) {
			first = p.Start
		}
		if p.End.After(last) {
			last = p.End
		}
	}
	for _, p := range processes {
		watched := p.End.Sub(p.Start)
		switch found := known[birthOf(&p)]; {
		case found != nil:
			behind = max(behind, p.End.Sub(found.End))
		case p.Ending == record.Replaced:
		// The live loop forgets a process that has ended with nothing of note, but only in its own time.
		case p.Ending == "" || p.Ending == record.Detached || p.End.After(last) || p.End.Before(first) && watched > time.Minute:
			behind = max(behind, watched)
		}
	}
	return behind
}
