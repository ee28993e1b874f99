package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/forecast"
	"github.com/memphase/memphase/record"
)

// linger is how long the findings of a process outlive it. A leak that has just
// killed its job is the one that an alert must see.
const linger = 5 * time.Minute

// A processKey names a process among those of all jobs.
type processKey struct {
	job string
	id  record.ProcessID
}

// A findingStore remembers findings by process. The zero value is empty.
type findingStore struct {
	processes map[processKey]*processFindings
	// opened counts the processes with findings so far, and orders them.
	opened int
}

// A processFindings has the findings of one process, worst first.
type processFindings struct {
	number   int
	findings []finding
	// ended is when the process was first seen to have ended, or to be in no report.
	ended time.Time
	// reported is set if the latest update had the process.
	reported bool
}

type finding struct {
	// series is that of the count.
	series
	bytes, perStep, perSecond float64
}

func (b *findingStore) update(analyses []*diagnose.Analysis, now time.Time) {
	for _, c := range b.processes {
		c.reported = false
	}
	for _, a := range analyses {
		byProcess := make(map[record.ProcessID][]*diagnose.Finding)
		for i, f := range a.Findings {
			byProcess[f.Process] = append(byProcess[f.Process], &a.Findings[i])
		}
		for p := range a.All() {
			b.file(&a.Job, p, byProcess[p.ID], now)
		}
	}
	for key, c := range b.processes {
		if c.reported {
			continue
		}
		if c.ended = cmp.Or(c.ended, now); c.expired(now) {
			delete(b.processes, key)
		}
	}
}

func (b *findingStore) file(job *record.Job, p diagnose.AnalyzedProcess, findings []*diagnose.Finding, now time.Time) {
	key := processKey{job.ID, p.ID}
	if len(findings) == 0 {
		// Any that it had were withdrawn.
		delete(b.processes, key)
		return
	}
	c := b.processes[key]
	if c == nil {
		if b.processes == nil {
			b.processes = make(map[processKey]*processFindings)
		}
		b.opened++
		c = &processFindings{number: b.opened}
		b.processes[key] = c
	}
	c.reported = true
	if p.Ending == "" {
		c.ended = time.Time{}
	} else if c.ended = cmp.Or(c.ended, now); c.expired(now) {
		c.findings = nil
		return
	}

	c.findings = c.findings[:0]
	who := subjectOf(job, &p.Process.Process)
	for _, f := range findings {
		c.findings = append(c.findings, finding{
			series: series{
				instrument: findingCount, subject: who, pool: poolOf(p, f.Pool), phase: label(f.Phase),
				kind: string(f.Kind), severity: string(f.Severity), confidence: string(f.Confidence),
			},
			bytes: float64(f.Bytes), perStep: float64(f.BytesPerStep), perSecond: f.BytesPerSecond,
		})
	}
}

func (c *processFindings) expired(now time.Time) bool {
	return !c.ended.IsZero() && now.Sub(c.ended) >= linger
}

// tables returns the counts of findings, and the figures of those that grow.
func (b *findingStore) tables(now time.Time) (counts, leaks *table) {
	counts, leaks = newTable(), newTable()
	ordered := slices.SortedFunc(maps.Values(b.processes), func(a, b *processFindings) int { return cmp.Compare(a.number, b.number) })
	for _, c := range ordered {
		if c.ended.IsZero() {
			c.addTo(counts, leaks)
		}
	}
	// The latest process to have ended stands in only where none is running.
	// Else each epoch's workers would add to the leak of the next.
	for _, c := range slices.Backward(ordered) {
		if c.ended.IsZero() || c.expired(now) {
			continue
		}
		ownCounts, ownLeaks := newTable(), newTable()
		c.addTo(ownCounts, ownLeaks)
		counts.fillFrom(ownCounts)
		leaks.fillFrom(ownLeaks)
	}
	return counts, leaks
}

func (c *processFindings) addTo(counts, leaks *table) {
	for _, f := range c.findings {
		counts.add(f.series, 1)
		if f.perStep == 0 {
			continue
		}
		s := series{subject: f.subject, pool: f.pool, phase: f.phase}
		leaks.add(s.of(leakRate), f.perSecond)
		leaks.add(s.of(leakPerStep), f.perStep)
		leaks.add(s.of(leakSize), f.bytes)
	}
}

// exhaustions tells each subject that leaks when it will run out.
func exhaustions(analyses []*diagnose.Analysis) *table {
	t := newTable()
	all := forecast.Exhaustions(analyses...)
	if len(all) == 0 {
		return t
	}
	jobs := make(map[*diagnose.Process]*record.Job)
	for _, a := range analyses {
		for i := range a.Processes {
			jobs[&a.Processes[i]] = &a.Job
		}
	}
	// Of several cgroups that a subject is in, the first to fill counts.
	for _, e := range all {
		s := series{key: limitKey, text: "cgroup"}
		if e.Scope == record.DeviceScope {
			s.text, s.gpu = "gpu", label(e.Subject)
		}
		for _, p := range e.Processes {
			s.subject = subjectOf(jobs[p.Process], &p.Process.Process)
			t.offer(s.of(exhaustionTime), e.Seconds())
			t.offer(s.of(exhaustionRoom), float64(e.Room))
		}
	}
	return t
}
