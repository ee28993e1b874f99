package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

//go:embed worker.py
var workerSource string

// A worker is a Python process that runs a workload when asked, and is idle
// the rest of the time.
type worker struct {
	cmd         *exec.Cmd
	commands    io.WriteCloser
	output      io.Reader
	replies     *json.Decoder
	description string
}

// A turn is one timed run of a workload.
type turn struct {
	Nanoseconds float64 // per tensor or step
	Bytes       int64   // at least this much was allocated
}

// startWorker returns once the workload is warm.
func startWorker(ctx context.Context, load workload) (*worker, error) {
	cmd, err := load.python(ctx, "-c", cmp.Or(load.source, workerSource), load.name)
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	w := &worker{cmd: cmd, commands: stdin, output: stdout, replies: json.NewDecoder(stdout)}
	var hello struct{ Description string }
	if err := w.replies.Decode(&hello); err != nil {
		w.stop()
		return nil, fmt.Errorf("start the worker: %w", err)
	}
	w.description = hello.Description
	return w, nil
}

func (w *worker) pid() int { return w.cmd.Process.Pid }

func (w *worker) stop() {
	_ = w.commands.Close()
	// A job that runs by itself may be waiting to print.
	_, _ = io.Copy(io.Discard, w.output)
	_ = w.cmd.Wait()
}

func (w *worker) takeTurn() (t turn, err error) {
	err = w.ask("turn", &t)
	return t, err
}

// under has the worker turn on one of the INSIDERS in worker.py during some work.
func (w *worker) under(insider string, do work) error {
	if err := w.ask("enter "+insider, new(turn)); err != nil {
		return err
	}
	return errors.Join(do.run(), w.ask("leave", new(turn)))
}

func (w *worker) takeStep() (t turn, err error) {
	err = w.ask("step", &t)
	return t, err
}

func (w *worker) ask(command string, reply any) error {
	_, err := fmt.Fprintln(w.commands, command)
	if err == nil {
		err = w.replies.Decode(reply)
	}
	if err != nil {
		return fmt.Errorf("ask the worker for %q: %w", command, err)
	}
	return nil
}
