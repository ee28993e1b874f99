package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A decoder builds a recording from rows. An id that leads nowhere sets
// dangling and yields a stand-in, so no method has to check.
type decoder struct {
	rec      Recording
	jobs     int
	dangling string

	histories map[int64]*draft
	marks     map[markKey]int
	stacks    map[int64]*Stack
	// These are indexed by id, less one.
	functions []*Function
	frames    []frameNode
	pools     []Pool
	// intervals begin after the id skipped.
	intervals []intervalRef
	skipped   int64
}

// A draft is a history that is being read.
type draft struct {
	History
	// order is the process's rowid, and ended its place among the endings, or zero.
	order, ended int64
	// These are the ids of the history's rows.
	intervalIDs, readingIDs, fileIDs []int64
	folded                           Interval
	unsettled                        []Change
}

type markKey struct {
	endpoint string
	process  ProcessID
}

type frameNode struct {
	Frame
	caller int64
	depth  int
}

type intervalRef struct {
	history *draft
	index   int
}

func newDecoder() *decoder {
	return &decoder{
		histories: make(map[int64]*draft),
		marks:     make(map[markKey]int),
		stacks:    map[int64]*Stack{0: {}},
	}
}

func (d *decoder) decode(t *table, r *rows) error {
	for len(r.values) > 0 {
		t.decode(d, r)
		if r.bad {
			return damaged("table %s has a value of the wrong type", t.name)
		}
		if d.dangling != "" {
			return damaged("table %s refers to %s, which is missing", t.name, d.dangling)
		}
	}
	return nil
}

func (d *decoder) miss(kind string, id int64) {
	d.dangling = fmt.Sprint(kind, " ", id)
}

func lookup[T any](d *decoder, kind string, all []T, id int64) (found T) {
	if id < 1 || id > int64(len(all)) {
		d.miss(kind, id)
		return found
	}
	return all[id-1]
}

func (d *decoder) historyOf(r *rows) *draft {
	id := r.int64()
	if h, ok := d.histories[id]; ok {
		return h
	}
	d.miss("process", id)
	return new(draft)
}

func (d *decoder) intervalOf(r *rows) *Interval {
	id := r.int64()
	if i := id - d.skipped - 1; 0 <= i && i < int64(len(d.intervals)) {
		return &d.intervals[i].history.Intervals[d.intervals[i].index]
	}
	d.miss("interval", id)
	return new(Interval)
}

func (d *decoder) poolOf(r *rows) Pool {
	return lookup(d, "pool", d.pools, r.int64())
}

func (d *decoder) stackOf(r *rows) *Stack {
	if r.null() {
		return nil
	}
	return d.stack(r.int64())
}

func (d *decoder) stack(id int64) *Stack {
	if s, ok := d.stacks[id]; ok {
		return s
	}
	s := &Stack{Frames: make([]Frame, lookup(d, "frame", d.frames, id).depth)}
	d.stacks[id] = s
	for i := range s.Frames {
		node := &d.frames[id-1]
		s.Frames[i], id = node.Frame, node.caller
	}
	return s
}

func (d *decoder) changeOf(r *rows) Change {
	return Change{Origin: Origin{Pool: d.poolOf(r), Stack: d.stackOf(r)}, Bytes: r.int64(), Blocks: r.int64()}
}

func (d *decoder) usageOf(r *rows) Usage {
	return Usage{Pool: d.poolOf(r), Allocated: r.int64(), Freed: r.int64(), Peak: r.int64(), Live: r.int64()}
}

func callOf(r *rows) Call {
	return Call{Function: r.text(), Count: r.int64(), Failed: r.int64(), Time: time.Duration(r.int64())}
}

func (d *decoder) job(r *rows) {
	d.jobs++
	d.rec.Job = Job{ID: r.text(), Name: r.text(), Host: r.text(), Version: r.text(), Start: r.time(), End: r.time(), StepRule: r.text()}
}

func (d *decoder) phaseRule(r *rows) {
	d.rec.Job.PhaseRules = append(d.rec.Job.PhaseRules, r.text())
}

func (d *decoder) ruleFile(r *rows) {
	d.rec.Job.RuleFiles = append(d.rec.Job.RuleFiles, RuleFile{Name: r.text(), Text: r.text()})
}

func (d *decoder) process(r *rows) {
	h := &draft{order: r.int64()}
	if !r.null() {
		h.ended = r.int64()
	}
	h.Process = Process{
		ID: ProcessID(r.int64()), Parent: ProcessID(r.int64()), PID: r.int(),
		Name: r.text(), Rank: r.int(), Python: r.text(), Late: r.bool(),
		Start: r.time(), End: r.time(), Ending: Ending(r.text()), Status: r.int(), Identity: nextJSON[Identity](r),
		TrimmedBefore: r.time(),
	}
	d.histories[int64(h.Process.ID)] = h
}

func (d *decoder) coverage(r *rows) {
	put(&d.historyOf(r).Process.Coverage, Layer(r.text()), Coverage(r.text()))
}

func (d *decoder) loss(r *rows) {
	put(&d.historyOf(r).Process.Lost, Loss(r.text()), r.int64())
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = make(map[K]V)
	}
	(*m)[key] = value
}

func (d *decoder) note(r *rows) {
	p := &d.historyOf(r).Process
	p.Notes = append(p.Notes, r.text())
}

func (d *decoder) sent(r *rows) {
	s := Sent{Endpoint: r.text(), Process: ProcessID(r.int64()), Through: r.time()}
	d.marks[markKey{s.Endpoint, s.Process}] = len(d.rec.Sent)
	d.rec.Sent = append(d.rec.Sent, s)
}

func (d *decoder) sentFinding(r *rows) {
	key, finding := markKey{r.text(), ProcessID(r.int64())}, r.text()
	i, ok := d.marks[key]
	if !ok {
		d.miss("the mark of process", int64(key.process))
		return
	}
	d.rec.Sent[i].Findings = append(d.rec.Sent[i].Findings, finding)
}

func (d *decoder) function(r *rows) {
	d.functions = append(d.functions, &Function{
		Kind: Kind(r.int()), File: r.text(), Name: r.text(), Module: r.text(),
		Unqualified: r.bool(), Wrapper: r.bool(), Resumable: r.bool(),
	})
}

func (d *decoder) loop(r *rows) {
	f, l := lookup(d, "function", d.functions, r.int64()), Loop{First: r.int(), Last: r.int(), Line: r.int()}
	if f != nil {
		f.Loops = append(f.Loops, l)
	}
}

func (d *decoder) frame(r *rows) {
	node := frameNode{caller: r.int64(), depth: 1}
	node.Frame = Frame{Function: lookup(d, "function", d.functions, r.int64()), Line: r.int(), Position: r.int()}
	if node.caller != 0 {
		// Only earlier frames are known yet, which rules out cycles.
		node.depth += lookup(d, "frame", d.frames, node.caller).depth
	}
	d.frames = append(d.frames, node)
}

func (d *decoder) pool(r *rows) {
	d.pools = append(d.pools, Pool{Layer: Layer(r.text()), Device: r.int()})
}

func (d *decoder) interval(r *rows) {
	id, h := r.int64(), d.historyOf(r)
	if id != d.skipped+int64(len(d.intervals))+1 {
		// The writer has trimmed all before it.
		d.intervals, d.skipped = nil, id-1
	}
	h.intervalIDs = append(h.intervalIDs, id)
	d.intervals = append(d.intervals, intervalRef{h, len(h.Intervals)})
	h.Intervals = append(h.Intervals, Interval{Start: r.time(), Thread: r.int(), Stack: d.stackOf(r), Cause: Cause(r.int()), StepNumber: r.int64()})
}

func (d *decoder) usage(r *rows) {
	iv := d.intervalOf(r)
	iv.Usage = append(iv.Usage, d.usageOf(r))
}

func (d *decoder) change(r *rows) {
	iv := d.intervalOf(r)
	iv.Changes = append(iv.Changes, d.changeOf(r))
}

func (d *decoder) call(r *rows) {
	iv := d.intervalOf(r)
	iv.Calls = append(iv.Calls, callOf(r))
}

func (d *decoder) reading(r *rows) {
	id, h := r.int64(), d.historyOf(r)
	h.readingIDs = append(h.readingIDs, id)
	h.Readings = append(h.Readings, Reading{
		Time: r.time(), Scope: Scope(r.text()), Subject: r.text(), Device: r.int(), Total: r.int64(),
		Lines: nextJSON[Amounts](r), Figures: nextJSON[Amounts](r), Note: r.text(),
	})
}

func (d *decoder) sharedFile(r *rows) {
	id, h := r.int64(), d.historyOf(r)
	h.fileIDs = append(h.fileIDs, id)
	h.SharedFiles = append(h.SharedFiles, SharedFile{
		ID: r.int64(), Time: r.time(), Inode: uint64(r.int64()), Name: r.text(), Size: r.int64(), Creator: r.int(), Stack: d.stackOf(r),
		Mappers: nextJSON[[]int](r), Holders: nextJSON[[]int](r), Named: r.bool(), Gone: r.bool(),
		Unlink: nextJSON[*Unlink](r), FailedUnlink: nextJSON[*Unlink](r), FailedUnlinks: r.int(),
	})
}

func (d *decoder) unsettled(r *rows) {
	h := d.historyOf(r)
	h.unsettled = append(h.unsettled, d.changeOf(r))
}

func (d *decoder) foldedUsage(r *rows) {
	iv := &d.historyOf(r).folded
	iv.Usage = append(iv.Usage, d.usageOf(r))
}

func (d *decoder) foldedChange(r *rows) {
	iv := &d.historyOf(r).folded
	iv.Changes = append(iv.Changes, d.changeOf(r))
}

func (d *decoder) foldedCall(r *rows) {
	iv := &d.historyOf(r).folded
	iv.Calls = append(iv.Calls, callOf(r))
}

// recording returns all that was decoded.
func (d *decoder) recording() *Recording {
	rec := d.rec
	for _, h := range slices.SortedFunc(maps.Values(d.histories), func(a, b *draft) int { return cmp.Compare(a.order, b.order) }) {
		rec.Processes = append(rec.Processes, h.finish())
	}
	return &rec
}

func (h *draft) finish() *History {
	history := h.History
	p := &history.Process
	if !p.TrimmedBefore.IsZero() {
		p.Late = true
		p.Notes = append(p.Notes, fmt.Sprintf("to keep to the disk limit, all before %s UTC was folded into sums, so steps count from there",
			p.TrimmedBefore.UTC().Format(time.DateTime)))
	}
	if h.unsettled != nil {
		if len(history.Intervals) == 0 {
			history.Intervals = []Interval{{Start: p.Start}}
		}
		last := &history.Intervals[len(history.Intervals)-1]
		last.Changes = append(last.Changes, h.unsettled...)
	}
	return &history
}
