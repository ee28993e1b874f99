package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"log/slog"
	"os"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/monitor"
	"github.com/memphase/memphase/tracer"
)

// A request is what a tracer is asked to do.
type request struct {
	Settings monitor.Settings
	Owner    launch.Owner
	// Parent is the process that asks.
	Parent  int
	Verbose bool

	// Program and Argv are those of the job that run starts.
	Program string
	Argv    []string

	// Attach is set by attach instead.
	Attach *attachRequest
}

type attachRequest struct {
	PIDs       []int
	Selectors  selectorFlags
	ShowStatus bool
}

// A spawner is [launch.Elevate] or [launch.Spawn].
type spawner func(request []byte, log io.Writer) (*launch.Tracer, error)

// needsSudo reports whether this process cannot trace, and sudo could change that.
func needsSudo() bool { return !tracer.Privileged() && os.Geteuid() != 0 }

// send starts a tracer that has a process of its own.
func (r request) send(spawn spawner, log io.Writer) (*launch.Tracer, error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(r); err != nil {
		return nil, err
	}
	return spawn(encoded.Bytes(), log)
}

// prepareTracer has the tracer start outside the memory limit that the job will have.
func prepareTracer(front int, output *os.File) {
	tracer.LeaveJobLimit([]int{front}, output)
}

func serveTracer(ctx context.Context, encoded []byte, front *launch.Front) error {
	var r request
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&r); err != nil {
		return err
	}
	defer flushStderr()
	setUpLog(r.Verbose)
	slog.Debug("the tracer's own process starts", "pid", os.Getpid(), "euid", os.Geteuid())
	m := &monitor.Monitor{Settings: r.Settings, Log: stderr, Own: r.Owner.Own}
	if r.Attach == nil {
		return m.Follow(ctx, r.Parent, r.Program, r.Argv, front.Ready)
	}

	selector, err := r.Attach.Selectors.selector()
	if err != nil {
		return err
	}
	m.Caller = r.Parent
	if selector != nil {
		selector.Caller = r.Parent
	}
	if r.Attach.ShowStatus {
		m.Watch = func(jobs []*diagnose.Analysis) { front.Show(text.Status(jobs)) }
	}
	front.Ready()
	return m.Attach(ctx, r.Attach.PIDs, selector)
}
