// Package clustertest makes up the recordings of a job that runs on many nodes.
package clustertest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

const (
	// Weights is what each rank holds on its GPU between steps, and Resident on its host.
	Weights  = 20 << 30
	Resident = 4 << 30
	// StepTime is the length of every step, which has six intervals.
	StepTime = 600 * time.Millisecond
)

const stepsInCommit = 50

const torch = "/env/lib/python3.12/site-packages/torch/"

// A Job trains in lockstep.
type Job struct {
	Name                       string
	Nodes, RanksPerNode, Steps int
	// Edit, if set, can make a rank differ.
	Edit func(*Rank)
	// DigestAt, if set, is the step after whose commit the digest is stored, and not the last.
	DigestAt int
	// Limit, if set, is the size of each recording.
	Limit int64
}

// A Rank is one process of a [Job].
type Rank struct {
	record.Process
	// First and Last are the steps that are seen.
	First, Last int
	// Numbered is set if it announces its steps with their numbers.
	Numbered bool
	// Folder holds its code.
	Folder string
	// Skew is how far its clock is ahead.
	Skew time.Duration
	// Leak is kept by each step's evaluate.
	Leak int64
	// Extra, if set, returns the resident bytes that it has beyond the usual after a step.
	Extra func(step int) int64

	job     *jobtest.Job
	random  *rand.Rand
	tracker *series.Tracker
	seen    observed.Process
}

var start = time.Unix(1_800_000_000, 0)

// Write writes one recording for each node, in a folder named after the node.
func (j *Job) Write(folder string) error {
	errs, slots := make([]error, j.Nodes), make(chan struct{}, runtime.GOMAXPROCS(0))
	var wg sync.WaitGroup
	for index := range j.Nodes {
		slots <- struct{}{}
		wg.Go(func() {
			errs[index] = j.writeNode(folder, index)
			<-slots
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Report returns what the live loops of all nodes would, and writes nothing.
func (j *Job) Report() (*diagnose.Report, error) {
	a, err := j.Analysis()
	if err != nil {
		return nil, err
	}
	return a.Report, nil
}

// Analysis is Report with the steps.
func (j *Job) Analysis() (*diagnose.Analysis, error) {
	var analyses []*diagnose.Analysis
	for index := range j.Nodes {
		n, err := j.newNode(index)
		if err != nil {
			return nil, err
		}
		for from := 1; from <= j.Steps; from += stepsInCommit {
			n.run(from)
		}
		analyses = append(analyses, n.analyze())
	}
	return diagnose.MergeAnalyses(analyses...), nil
}

// writeNode does with the updates what the live loop does.
func (j *Job) writeNode(folder string, index int) error {
	n, err := j.newNode(index)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(folder, n.Host), 0o755); err != nil {
		return err
	}
	w, err := recfile.Create(filepath.Join(folder, n.Host, j.Name+".db"), n.Job)
	if err != nil {
		return err
	}
	w.Limit(j.Limit)
	digestAt := cmp.Or(j.DigestAt, j.Steps)
	for from := 1; from <= j.Steps && err == nil; from += stepsInCommit {
		err = w.Write(n.run(from), nil)
		if err == nil && from <= digestAt && digestAt < from+stepsInCommit {
			err = w.WriteDigest(digest.Encode(n.analyze().Report, nil))
		}
	}
	return errors.Join(err, w.Close(start.Add(time.Duration(j.Steps)*StepTime)))
}

type node struct {
	record.Job
	ranks []*Rank
}

func (j *Job) newNode(index int) (*node, error) {
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		return nil, err
	}
	n := &node{Job: record.Job{ID: fmt.Sprint(j.Name, "-", index), Name: "python train.py", Host: fmt.Sprintf("n%02d", index), Start: start}}
	for local := range j.RanksPerNode {
		n.ranks = append(n.ranks, j.newRank(index, local, rules))
	}
	return n, nil
}

// run returns the updates of one commit.
func (n *node) run(from int) (updates []record.Update) {
	for _, r := range n.ranks {
		if first, last := max(from, r.First), min(from+stepsInCommit-1, r.Last); first <= last {
			updates = append(updates, r.run(first, last))
		}
	}
	return updates
}

func (n *node) analyze() *diagnose.Analysis {
	b := analysis.NewBuilder(n.Job)
	for _, r := range n.ranks {
		if r.seen.Timeline != nil {
			b.Add(&r.seen, analysis.Diagnose(&r.seen))
		}
	}
	return b.Finish()
}

func (j *Job) newRank(node, local int, rules *phase.Rules) *Rank {
	r := &Rank{First: 1, Last: j.Steps, Folder: "/app", job: jobtest.New()}
	r.Process = r.job.Process
	r.ID, r.PID, r.Rank = record.ProcessID(local+1), 4000+local, node*j.RanksPerNode+local
	r.Identity = record.Identity{Job: j.Name, Launcher: "torchrun", RankFrom: "RANK", WorldSize: j.Nodes * j.RanksPerNode}
	if j.Edit != nil {
		j.Edit(r)
	}
	r.Late, r.Start = r.First > 1, r.startOf(r.First)
	r.random = rand.New(rand.NewPCG(1, uint64(r.Rank)))
	r.job.Process.PID, r.tracker = r.PID, series.NewTracker(rules, r.Process)
	return r
}

func (r *Rank) startOf(step int) time.Time {
	return start.Add(r.Skew + time.Duration(step-1)*StepTime)
}

// run returns the update for some steps, as the tracker has trimmed it.
func (r *Rank) run(first, last int) record.Update {
	const batch, activations, perStep = 8 << 20, 6 << 30, 6
	in := func(function string) string { return r.Folder + "/model.py:" + function }
	r.job.Intervals = nil
	r.job.Loop(last-first+1, func(int) {
		r.job.Call(in("load"), batch, 2)
		r.job.Call(in("train")+" "+torch+"nn/modules/module.py:Module._call_impl", activations, 900)
		r.job.Call(in("train")+" "+torch+"_tensor.py:Tensor.backward", 0, 0)
		r.job.Call(in("train")+" "+torch+"optim/optimizer.py:Optimizer.profile_hook_step.<locals>.wrapper", 0, 0)
		r.job.Call(in("evaluate"), r.Leak, min(r.Leak, 1))
		r.job.Call(in("log"), 0, 0)
	})
	update := record.Update{Process: r.Process, Intervals: r.job.Intervals}
	update.Process.End = r.startOf(last + 1)
	if last < r.Last {
		update.Process.Ending, update.Intervals = "", update.Intervals[:len(update.Intervals)-1]
	}

	for i := range update.Intervals {
		iv, step := &update.Intervals[i], first+i/perStep
		iv.Start = r.startOf(first).Add(time.Duration(i) * StepTime / perStep)
		level := Weights + r.Leak*int64(step-1)
		tensors := record.Usage{Pool: jobtest.Pool}
		switch i % perStep {
		case 0:
			if step > last {
				continue
			}
			if r.Numbered {
				iv.Cause, iv.StepNumber = record.ByNumberedStep, int64(step)
			}
			tensors.Allocated, tensors.Live = batch, level+batch
		case 1:
			tensors.Allocated, tensors.Live = activations, level+batch+activations
		case 2:
			tensors.Freed, tensors.Live = batch+activations, level
			for _, born := range update.Intervals[i-2 : i] {
				c := born.Changes[0]
				iv.Changes = append(iv.Changes, record.Change{Origin: c.Origin, Bytes: -c.Bytes, Blocks: -c.Blocks})
			}
		case 3:
			tensors.Allocated, tensors.Freed, tensors.Live = batch, batch, level
		case 4:
			tensors.Allocated, tensors.Freed, tensors.Live = batch+r.Leak, batch, level+r.Leak
		default:
			tensors.Live = level + r.Leak
		}
		tensors.Peak = tensors.Live + tensors.Freed
		resident := Resident + r.random.Int64N(32<<20)
		if r.Extra != nil {
			resident += r.Extra(step)
		}
		iv.Usage = []record.Usage{tensors, {Pool: record.Pool{View: record.ResidentAnon, Device: record.NoDevice}, Peak: resident, Live: resident}}
	}
	update.Readings = r.readings(update.Process.End, Weights+r.Leak*int64(last))

	r.tracker.Add(&update)
	r.seen.Process, r.seen.Timeline = update.Process, r.tracker.Timeline()
	r.seen.Readings.Add(update.Readings...)
	r.seen.Readings.Thin()
	return update
}

func (r *Rank) readings(at time.Time, tensors int64) []record.Reading {
	const context = 500 << 20
	gpu, used := fmt.Sprintf("GPU-%08x", r.Rank), tensors+context
	return []record.Reading{
		{Time: at, Scope: record.HostScope, Device: record.NoDevice, Total: Resident, Lines: record.Amounts{string(record.Heap): Resident}},
		{Time: at, Scope: record.GPUScope, Subject: gpu, Total: used, Lines: record.Amounts{record.Traced: tensors}},
		{Time: at, Scope: record.DeviceScope, Subject: gpu, Total: used, Lines: record.Amounts{record.ProcessLine(r.PID, r.Name): used}},
	}
}
