package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// whileAttached keeps memphase attached to some processes during some work, which is given its PID.
func whileAttached(ctx context.Context, memphase string, pids []int, flags []string, work func(int) error, after func(recording string) error) error {
	dir, err := os.MkdirTemp("", "memphase-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ready, recording := filepath.Join(dir, "ready"), filepath.Join(dir, "recording")

	var stderr bytes.Buffer
	attach := exec.CommandContext(ctx, memphase, append([]string{"attach", "--ready-file", ready, "-o", recording}, flags...)...)
	for _, pid := range pids {
		attach.Args = append(attach.Args, strconv.Itoa(pid))
	}
	attach.Stderr = &stderr
	start := time.Now()
	if err := attach.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	var exitErr error
	go func() {
		defer close(exited)
		exitErr = attach.Wait()
	}()

	if err = awaitFile(ready, exited); err == nil {
		attachTimes = append(attachTimes, time.Since(start))
		err = work(attach.Process.Pid)
	}
	start = time.Now()
	_ = attach.Process.Signal(os.Interrupt)
	<-exited
	detachTimes = append(detachTimes, time.Since(start))
	if err := errors.Join(err, exitErr); err != nil {
		return fmt.Errorf("attach: %w\n%s", err, &stderr)
	}
	return after(recording)
}

// attachTimes run from memphase's start until its probes are on, and detachTimes from Ctrl-C until it has ended.
var attachTimes, detachTimes []time.Duration

func unchecked(string) error { return nil }

// inFullDetail keeps memphase attached with no budget during some work, and then checks its recording.
func inFullDetail(ctx context.Context, memphase string, w *worker, layer string, do work, flags ...string) error {
	var bytes int64
	return whileAttached(ctx, memphase, []int{w.pid()}, append(flags, "--max-overhead", "100%"), func(int) (err error) {
		bytes, err = do()
		return err
	}, func(recording string) error {
		out, err := readReport(ctx, memphase, recording)
		if err != nil {
			return err
		}
		return checkReport(out, layer, bytes)
	})
}

// besideMemphase does some work while memphase traces another process.
func besideMemphase(ctx context.Context, memphase string, do work) error {
	other := exec.CommandContext(ctx, "sleep", "infinity")
	if err := other.Start(); err != nil {
		return err
	}
	defer func() {
		_ = other.Process.Kill()
		_ = other.Wait()
	}()
	return whileAttached(ctx, memphase, []int{other.Process.Pid}, nil, func(int) error { return do.run() }, unchecked)
}

// An overhead is what memphase says of its cost to the first process: the share of the time, and that of the steps that were in no gap.
type overhead struct{ Share, Watched float64 }

func readOverhead(ctx context.Context, memphase, recording string) (overhead, error) {
	var report struct {
		Processes []struct {
			Steps    float64
			Overhead struct {
				Share    float64 `json:"share_of_time"`
				GapSteps float64 `json:"gap_steps"`
			}
		}
	}
	out, err := readReport(ctx, memphase, recording)
	if err = errors.Join(err, json.Unmarshal(out, &report)); err != nil || len(report.Processes) == 0 {
		return overhead{}, err
	}
	p := report.Processes[0]
	return overhead{p.Overhead.Share, 1 - p.Overhead.GapSteps/max(p.Steps, 1)}, nil
}

func readReport(ctx context.Context, memphase, recording string) ([]byte, error) {
	report := exec.CommandContext(ctx, memphase, "report", "--format", "json", recording)
	report.Stderr = os.Stderr
	out, err := report.Output()
	if err != nil {
		return nil, fmt.Errorf("report: %w", err)
	}
	return out, nil
}

func awaitFile(path string, exited <-chan struct{}) error {
	for {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		select {
		case <-exited:
			return errors.New("ended before it was ready")
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// checkReport makes sure that memphase was not fast by missing the work.
func checkReport(text []byte, layer string, want int64) error {
	var report struct {
		Processes []struct {
			Lost     int64
			Coverage map[string]string
			Layers   []struct {
				Layer     string
				Allocated int64 `json:"allocated_bytes"`
			}
		}
	}
	if err := json.Unmarshal(text, &report); err != nil {
		return fmt.Errorf("parse the report: %w", err)
	}
	if n := len(report.Processes); n != 1 {
		return fmt.Errorf("the report has %d processes, want 1", n)
	}

	p := report.Processes[0]
	var seen int64
	for _, l := range p.Layers {
		if l.Layer == layer {
			seen += l.Allocated
		}
	}
	switch {
	case p.Lost != 0:
		return fmt.Errorf("lost %d events", p.Lost)
	case p.Coverage[layer] != "exact":
		return fmt.Errorf("coverage of %s is %q, not exact", layer, p.Coverage[layer])
	case seen < want:
		return fmt.Errorf("saw %d of at least %d bytes of %s", seen, want, layer)
	}
	return nil
}

func checkNoLoss(text []byte) error {
	var report struct{ Processes []struct{ Lost int64 } }
	err := json.Unmarshal(text, &report)
	for _, p := range report.Processes {
		if p.Lost != 0 {
			return fmt.Errorf("lost %d events", p.Lost)
		}
	}
	return err
}
