package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// An Exhaustion says when leaks will have filled a GPU or a cgroup.
type Exhaustion struct {
	// Scope is record.DeviceScope or record.CgroupScope, and Subject is the UUID or the path.
	Scope   record.Scope
	Subject string
	Host    string
	// Room is what the leaks can still take.
	Room int64
	// BytesPerSecond sums the leaks of all the Processes.
	BytesPerSecond float64
	Processes      []*Process
}

// Seconds returns the time that is left. A slow leak's would overflow a time.Duration.
func (e *Exhaustion) Seconds() float64 {
	return float64(e.Room) / e.BytesPerSecond
}

// Exhaustions has one for each known limit that running processes leak towards,
// soonest first. Jobs share GPUs and cgroups, so it takes all of a node's.
func Exhaustions(reports ...*Report) []Exhaustion {
	if !slices.ContainsFunc(reports, func(r *Report) bool { return len(r.Findings) > 0 }) {
		return nil
	}
	limits := limitsAt(time.Time{}, reports...)
	for _, r := range reports {
		running := make(map[record.ProcessID]*Process)
		for i := range r.Processes {
			if p := &r.Processes[i]; p.running() {
				running[p.ID] = p
			}
		}
		for i := range r.Findings {
			f := &r.Findings[i]
			p := running[f.Process]
			if !f.Grows() || p == nil {
				continue
			}
			if l := limits.over(p, f.Pool); l != nil {
				l.add(p, f)
			}
		}
	}

	var found []Exhaustion
	for _, l := range limits {
		if room, known := roomIn(l.reading); known && l.BytesPerSecond > 0 {
			l.Room = room + l.spare
			found = append(found, l.Exhaustion)
		}
	}
	slices.SortFunc(found, func(a, b Exhaustion) int {
		return cmp.Or(cmp.Compare(a.Seconds(), b.Seconds()), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Subject, b.Subject))
	})
	return found
}

// BytesPerSecond returns the rate of a leak, at the pace of the steps since it
// began. The first step, which is slow, is left out.
func (p *Process) BytesPerSecond(f *Finding) float64 {
	t, from := p.Timeline, max(f.FirstStep-1, 1)
	if from >= t.Count || !t.EndOf(t.Count).After(t.EndOf(from)) {
		return 0
	}
	return float64(f.BytesPerStep) * float64(t.Count-from) / t.EndOf(t.Count).Sub(t.EndOf(from)).Seconds()
}

// GPUOf returns the UUID of the GPU that a pool is on, or "" if it is on none or that is not known.
func (p *Process) GPUOf(pool record.Pool) string {
	if !onDevice(pool) {
		return ""
	}
	var uuid string
	all := p.Readings.of(record.GPUScope)
	for _, s := range all {
		if s[0].Subject != "" && s[0].Device == pool.Device && pool.Device != record.NoDevice {
			return s[0].Subject
		}
		uuid = cmp.Or(uuid, s[0].Subject)
	}
	// Memory that cannot be placed must be on the only GPU, unless that has another index.
	if slices.ContainsFunc(all, func(s series) bool {
		return s[0].Subject != "" && (s[0].Subject != uuid || s[0].Device != record.NoDevice && pool.Device != record.NoDevice)
	}) {
		return ""
	}
	return uuid
}

func onDevice(pool record.Pool) bool {
	return pool.Layer.IsOnDevice()
}

// A limit is a GPU or a cgroup, and the leaks into it so far.
type limit struct {
	Exhaustion
	reading *record.Reading
	// spare is the idle cache of the processes in cached, which leak tensors.
	spare  int64
	cached []*Process
}

type limits map[limitKey]*limit

type limitKey struct {
	scope         record.Scope
	host, subject string
}

// limitsAt has the readings that were in force at some time, or the latest if that is zero.
func limitsAt(at time.Time, reports ...*Report) limits {
	all := make(limits)
	for _, r := range reports {
		for i := range r.Processes {
			p := &r.Processes[i]
			for m, s := range p.Readings.series {
				if m.scope != record.DeviceScope && m.scope != record.CgroupScope {
					continue
				}
				key, last := limitKey{m.scope, p.Host, m.subject}, &s[len(s)-1]
				if !at.IsZero() {
					last = &s[max(s.after(at)-1, 0)]
				}
				if all[key] == nil || last.Time.After(all[key].reading.Time) {
					all[key] = &limit{Exhaustion: Exhaustion{Scope: m.scope, Subject: m.subject, Host: p.Host}, reading: last}
				}
			}
		}
	}
	return all
}

// over returns the limit over a pool of a process, or nil.
func (all limits) over(p *Process, pool record.Pool) (found *limit) {
	if onDevice(pool) {
		return all[limitKey{record.DeviceScope, p.Host, p.GPUOf(pool)}]
	}
	line := record.ProcessLine(p.PID, p.Name)
	for key, l := range all {
		_, member := l.reading.Lines[line]
		// A process that has moved is still in the last reading of its old cgroup.
		if member && key.scope == record.CgroupScope && key.host == p.Host && (found == nil || l.reading.Time.After(found.reading.Time)) {
			found = l
		}
	}
	return found
}

func (l *limit) add(p *Process, f *Finding) {
	l.BytesPerSecond += p.BytesPerSecond(f)
	if !slices.Contains(l.Processes, p) {
		l.Processes = append(l.Processes, p)
	}
	if f.Pool.Layer == record.CUDATensor && !slices.Contains(l.cached, p) {
		l.spare, l.cached = l.spare+p.spareCache(f.Pool), append(l.cached, p)
	}
}

// spareCache returns the cache that the last watched step did not need even at its peak.
// Tensors leak into that before PyTorch asks the driver for more.
func (p *Process) spareCache(tensors record.Pool) int64 {
	steps := p.watchedSteps()
	if len(steps) == 0 {
		return 0
	}
	last := steps[len(steps)-1]
	for _, u := range last.Usage {
		if u.Pool == tensors {
			return max(0, u.Live+last.Level(record.CUDACache, tensors.Device)-u.Peak)
		}
	}
	return 0
}

// roomIn counts a cgroup's file cache as room, for the kernel drops that before it kills.
func roomIn(r *record.Reading) (room int64, known bool) {
	limit, used := r.Figures[record.Limit], r.Total+max(0, r.Figures[record.Reserved])
	if r.Scope == record.CgroupScope {
		used -= r.Lines[record.Files]
	}
	room, known = max(0, limit-used), limit > 0 && r.Total != record.Unknown
	if available, ok := r.Figures[record.Available]; ok && (!known || available < room) {
		return available, true
	}
	return room, known
}

// Cramped returns the running processes of which a GPU or the cgroup is nine
// tenths full, each with the least room that is left.
func Cramped(reports ...*Report) map[record.ProcessID]int64 {
	cramped := make(map[record.ProcessID]int64)
	for key, l := range limitsAt(time.Time{}, reports...) {
		room, known := roomIn(l.reading)
		if !known || 9*room > l.reading.Total {
			continue
		}
		for _, r := range reports {
			for i := range r.Processes {
				p := &r.Processes[i]
				_, under := l.reading.Lines[record.ProcessLine(p.PID, p.Name)]
				under = under || slices.ContainsFunc(p.Readings.of(record.GPUScope), func(s series) bool { return s[0].Subject == key.subject })
				if least, ok := cramped[p.ID]; under && p.Ending == "" && p.Host == key.host && (!ok || room < least) {
					cramped[p.ID] = room
				}
			}
		}
	}
	return cramped
}
