package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// Node traces all that runs in a cgroup, now or later. Each process that does
// not descend from a traced one starts a job, with a recording of its own.
func (m *Monitor) Node(ctx context.Context, cgroup string) error {
	group, err := tracer.FindCgroup(cgroup)
	if err != nil {
		return err
	}
	return m.with(func(s *session) error {
		n := &node{session: s, group: group, folder: cmp.Or(m.Output, "."), refused: make(map[int]bool)}
		if err := n.makeFolder(); err != nil {
			return err
		}
		n.discover()
		shieldFromOOMKiller()
		if err := s.signalReady(); err != nil {
			return err
		}
		s.say("tracing the processes in %s, into %s; Ctrl-C stops", group, n.folder)
		err := s.loop(ctx, n.route, func() bool {
			n.retire()
			n.discover()
			return true
		})
		if n.incomplete > 0 {
			err = errors.Join(err, fmt.Errorf("%d of the recordings are missing or incomplete; see above", n.incomplete))
		}
		return err
	})
}

type node struct {
	*session
	group  tracer.Cgroup
	folder string
	// refused holds the members of the group that could not be traced.
	refused    map[int]bool
	incomplete int
}

func (n *node) makeFolder() error {
	if info, err := os.Stat(n.folder); err == nil && info.IsDir() {
		return nil
	}
	if err := os.Mkdir(n.folder, 0o700); err != nil {
		return fmt.Errorf("%w: name a folder for the recordings with -o", err)
	}
	return n.own(n.folder)
}

// discover attaches to what has entered the group from outside. The kernel
// follows everything else.
func (n *node) discover() {
	members := n.group.PIDs()
	var fresh []int
	refused := make(map[int]bool)
	for _, pid := range members {
		if n.refused[pid] {
			refused[pid] = true
		} else if !n.tracer.Traces(pid) {
			fresh = append(fresh, pid)
		}
	}
	if n.refused = refused; fresh == nil {
		return
	}
	// Those that fail have ended, or are kernel threads.
	_ = n.tracer.Attach(fresh...)
	for _, pid := range fresh {
		refused[pid] = !n.tracer.Traces(pid)
	}
}

func (n *node) route(process *record.Process) *job {
	for _, j := range n.jobs {
		if j.has(process.ID) || j.has(process.Parent) {
			return j
		}
	}
	j, err := n.startJob(filepath.Join(n.folder, recordingName(process.PID)), process.Name)
	if err != nil {
		n.say("pid %d is diagnosed but not recorded: %v", process.PID, err)
		n.incomplete++
		j = n.addJob(newJobRecord(n.Monitor, process.Name), nil)
	}
	j.disposable = true
	return j
}

// retire finishes the jobs whose processes have all ended.
func (n *node) retire() {
	n.jobs = slices.DeleteFunc(n.jobs, func(j *job) bool {
		if !j.ended() {
			return false
		}
		if err := j.finish(); err != nil {
			n.say("%v", err)
			n.incomplete++
		}
		return true
	})
}
