package metrics

import "slices"

const (
	// maxSeries bounds the series of all jobs together.
	maxSeries = 10_000
	// maxRows bounds those of one subject in one table.
	maxRows = 300
)

// A table holds series of one degree of importance. A subject's come in the
// order in which they were added, so that the same ones are left out each time.
type table struct {
	subjects []subject
	rows     map[subject][]*sample
	bySeries map[series]*sample
}

func newTable() *table {
	return &table{rows: make(map[subject][]*sample), bySeries: make(map[series]*sample)}
}

// add adds to a series.
func (t *table) add(s series, value float64) {
	if row := t.bySeries[s]; row != nil {
		row.value += value
		return
	}
	if t.rows[s.subject] == nil {
		t.subjects = append(t.subjects, s.subject)
	}
	row := &sample{s, value}
	t.rows[s.subject], t.bySeries[s] = append(t.rows[s.subject], row), row
}

// offer is add, unless the series has a value already.
func (t *table) offer(s series, value float64) {
	if t.bySeries[s] == nil {
		t.add(s, value)
	}
}

// fillFrom offers all of another table.
func (t *table) fillFrom(other *table) {
	for _, s := range other.subjects {
		for _, row := range other.rows[s] {
			t.offer(row.series, row.value)
		}
	}
}

// inTurn lists the rows so that jobs take turns, and the subjects of each job
// do. However the list is cut, none has crowded out another.
func (t *table) inTurn() []*sample {
	var jobs [][][]*sample
	index := make(map[string]int)
	for _, s := range t.subjects {
		if _, ok := index[s.job]; !ok {
			index[s.job], jobs = len(jobs), append(jobs, nil)
		}
		rows := t.rows[s]
		jobs[index[s.job]] = append(jobs[index[s.job]], rows[:min(len(rows), maxRows)])
	}
	queues := make([][]*sample, len(jobs))
	for i, subjects := range jobs {
		queues[i] = interleave(subjects)
	}
	return interleave(queues)
}

// interleave empties queues, none of which is empty yet, a sample from each in turn.
func interleave(queues [][]*sample) (all []*sample) {
	for len(queues) > 0 {
		for i, queue := range queues {
			all, queues[i] = append(all, queue[0]), queue[1:]
		}
		queues = slices.DeleteFunc(queues, func(queue []*sample) bool { return len(queue) == 0 })
	}
	return all
}

// admit returns as much of the tables as the bounds allow, and counts the rest.
func admit(tables []*table) (samples []sample, omitted int) {
	for _, t := range tables {
		rows := t.inTurn()
		rows = rows[:min(len(rows), maxSeries-len(samples))]
		for _, row := range rows {
			samples = append(samples, *row)
		}
		omitted += len(t.bySeries) - len(rows)
	}
	return samples, omitted
}
