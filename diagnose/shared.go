package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
)

// A SharedFile is all that is known of one inode of shared memory.
type SharedFile struct {
	record.SharedFile
	Host string
	// Phase and Site say where it was created, if that was seen.
	Phase string
	Site  record.Frame
	// LeftBehind is set if it still had its name when its creator had ended.
	LeftBehind bool
}

// Mishap reports whether a file was left behind, removed from outside the job,
// or missed by someone who wanted to remove it.
func (f *SharedFile) Mishap() bool {
	return f.LeftBehind || f.FailedUnlinks > 0 || f.Unlink != nil && f.Unlink.Outside
}

// SharedFiles lists those that lasted, or had a mishap: the latter first, then by size.
func (r *Report) SharedFiles() []SharedFile {
	if r.withoutFiles {
		return nil
	}
	type key struct {
		host  string
		id    int64
		inode uint64
	}
	latest := make(map[key]SharedFile)
	add := func(f SharedFile) {
		if k := (key{f.Host, f.ID, f.Inode}); !f.Time.Before(latest[k].Time) {
			latest[k] = f
		}
	}
	for i := range r.Processes {
		for _, f := range r.Processes[i].SharedFiles {
			add(SharedFile{SharedFile: f, Host: r.Processes[i].Host})
		}
	}
	for k, f := range latest {
		j := slices.IndexFunc(r.Processes, func(p Process) bool { return p.Host == f.Host && p.PID == f.Creator && p.concluded == nil })
		if j < 0 || f.Stack == nil {
			continue
		}
		creator := &r.Processes[j]
		f.Phase = creator.Timeline.PhaseOf(f.Stack)
		f.Site, _ = creator.Timeline.Site(f.Stack)
		f.LeftBehind = f.Named && (creator.Ending == record.Exited || creator.Ending == record.Killed)
		latest[k] = f
	}
	for _, f := range r.files {
		add(f)
	}

	files := slices.Collect(maps.Values(latest))
	rank := func(f SharedFile) int {
		if f.Mishap() {
			return 0
		}
		return 1
	}
	slices.SortFunc(files, func(a, b SharedFile) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Size, a.Size), cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Inode, b.Inode))
	})
	return files
}
