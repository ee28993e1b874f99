package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// TinyFile is the size up to which shared files are of no interest. OpenMP leaves one behind for every worker.
const TinyFile = 4096

// fileFindings has one for each line whose shared memory was left behind, or removed from outside.
func (r *Report) fileFindings() (findings []Finding) {
	if !slices.ContainsFunc(r.Processes, func(p Process) bool { return len(p.SharedFiles) > 0 }) {
		return nil
	}
	byKey := make(map[string][]SharedFile)
	for _, file := range r.SharedFiles() {
		kind, owner := Orphaned, r.withPID(file.Creator)
		if file.Unlink != nil && file.Unlink.Outside {
			kind = RemovedByOther
		} else if !file.LeftBehind || len(r.usersAt(&file, time.Time{})) > 0 {
			continue
		}
		for _, pid := range slices.Concat(file.Mappers, file.Holders) {
			if owner == nil {
				owner = r.withPID(pid)
			}
		}
		if owner == nil || file.Size <= TinyFile && (kind == Orphaned || file.FailedUnlinks == 0 || !owner.failed()) {
			continue
		}
		f := owner.noteAt(kind, hostPool(record.Shm), file.Stack)
		// A file for which there was no room has a size, and no pages.
		if kind == Orphaned && slices.ContainsFunc(r.Findings, func(other Finding) bool {
			return other.Kind == OutOfMemory && other.Process == f.Process && other.Pool == f.Pool && place(other.Site) == place(f.Site)
		}) && !r.leaksAt(&f) {
			continue
		}
		if byKey[f.Key()] = append(byKey[f.Key()], file); len(byKey[f.Key()]) == 1 {
			findings = append(findings, f)
		}
	}

	for i := range findings {
		f := &findings[i]
		files := byKey[f.Key()]
		for _, file := range files {
			f.Bytes += file.Size
		}
		if f.Kind == Orphaned {
			r.judgeOrphans(f, files)
		} else {
			r.judgeRemoval(f, files)
		}
	}
	return findings
}

// withPID returns the last program that ran under one, or nil.
func (r *Report) withPID(pid int) *Process {
	for i, p := range slices.Backward(r.Processes) {
		if p.PID == pid && p.concluded == nil {
			return &r.Processes[i]
		}
	}
	return nil
}

func (p *Process) failed() bool {
	return p.Ending == record.Killed || p.Ending == record.Exited && p.Status != 0
}

// usersAt returns those that have mapped or opened a file and were running at some time, or still are if that is zero.
func (r *Report) usersAt(file *SharedFile, at time.Time) (users []*Process) {
	for _, pid := range slices.Concat(file.Mappers, file.Holders) {
		p := r.withPID(pid)
		if p != nil && !slices.Contains(users, p) && (p.running() || !at.IsZero() && p.End.After(at)) {
			users = append(users, p)
		}
	}
	return users
}

func (r *Report) leaksAt(f *Finding) bool {
	return slices.ContainsFunc(r.Findings, func(other Finding) bool {
		return other.Grows() && other.Process == f.Process && other.Pool == f.Pool && place(other.Site) == place(f.Site)
	})
}

func (r *Report) judgeOrphans(f *Finding, files []SharedFile) {
	p := r.Process(f)
	f.FirstStep = max(p.Timeline.Count, 1)
	f.Evidence = fmt.Sprintf("%s in /dev/shm, such as %s, still had a name when the process had ended; that memory stays taken until someone unlinks it",
		english.Plural(len(files), "file", ""), files[0].Name)
	f.Advice = "unlink each segment as soon as its users have opened it, or in a finally block; remove these from /dev/shm by hand"
	var limit int64
	if host := p.Readings.host(); host != nil {
		limit = host[len(host)-1].Figures[record.ShmLimit]
	}
	// Every run of a job that leaks them adds as many again.
	if r.leaksAt(f) || limit > 0 && f.Bytes >= limit/10 {
		f.Severity = Problem
	}
}

func (r *Report) judgeRemoval(f *Finding, files []SharedFile) {
	file := &files[max(0, slices.IndexFunc(files, func(file SharedFile) bool { return file.FailedUnlinks > 0 }))]
	u := file.Unlink
	who := fmt.Sprintf("pid %d (%s)", u.PID, u.Program)
	if u.PID == 0 {
		who = u.Program
	}
	f.FirstStep = r.Process(f).Timeline.StepAt(u.Time)
	f.Evidence = fmt.Sprintf("%s, which is not part of the job, unlinked %s at %s UTC, in %s", who, file.Name, u.Time.UTC().Format(time.TimeOnly), r.Process(f).stepName(u.Time))
	if len(files) > 1 {
		f.Evidence += fmt.Sprintf(", and %d more from this line", len(files)-1)
	}
	users := r.usersAt(file, u.Time)
	var names []string
	for _, p := range users {
		names = append(names, record.ProcessLine(p.PID, p.Name))
	}
	if names != nil {
		f.Evidence += "; " + english.OxfordWordSeries(names, "and") + " had mapped it, and still ran"
	}
	if failed := file.FailedUnlink; failed != nil && failed.Time.After(u.Time) {
		f.Evidence += fmt.Sprintf("; the job then failed to unlink it %s (%v)", english.Plural(file.FailedUnlinks, "time", ""), syscall.Errno(failed.Errno))
		// Whoever tried last may only have been clearing up after the first.
		if i := slices.IndexFunc(users, func(p *Process) bool { return p.failed() && p.End.Sub(failed.Time).Abs() < time.Minute }); i >= 0 {
			f.Severity, f.Evidence = Problem, fmt.Sprintf("%s, and pid %d died", f.Evidence, users[i].PID)
		}
	}
	f.Advice = "stop that program from clearing /dev/shm while jobs run (for systemd-logind, set RemoveIPC=no), or give the job a /dev/shm of its own"
	if strings.HasPrefix(file.Name, "torch_") {
		f.Advice += "; PyTorch's file_descriptor sharing strategy needs no names, but takes a descriptor for each tensor"
	}
}
