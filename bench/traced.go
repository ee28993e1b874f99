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

// traceTurn keeps memphase attached for one turn, and then checks its recording.
func traceTurn(ctx context.Context, memphase string, w *worker, layer string, flags ...string) (turn, error) {
	dir, err := os.MkdirTemp("", "memphase-bench")
	if err != nil {
		return turn{}, err
	}
	defer os.RemoveAll(dir)
	ready, recording := filepath.Join(dir, "ready"), filepath.Join(dir, "recording")

	var stderr bytes.Buffer
	attach := exec.CommandContext(ctx, memphase, append([]string{"attach", "--ready-file", ready, "-o", recording, strconv.Itoa(w.pid())}, flags...)...)
	attach.Stderr = &stderr
	if err := attach.Start(); err != nil {
		return turn{}, err
	}
	exited := make(chan struct{})
	var exitErr error
	go func() {
		defer close(exited)
		exitErr = attach.Wait()
	}()

	var t turn
	if err = awaitFile(ready, exited); err == nil {
		t, err = w.takeTurn()
	}
	_ = attach.Process.Signal(os.Interrupt)
	<-exited
	if err := errors.Join(err, exitErr); err != nil {
		return turn{}, fmt.Errorf("attach: %w\n%s", err, &stderr)
	}

	report := exec.CommandContext(ctx, memphase, "report", "--format", "json", recording)
	report.Stderr = os.Stderr
	out, err := report.Output()
	if err != nil {
		return turn{}, fmt.Errorf("report: %w", err)
	}
	return t, checkReport(out, layer, t.Bytes)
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
