package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// A usage is what memphase itself has taken so far.
type usage struct {
	at  time.Time
	cpu time.Duration
	// resident leaves out the mappings of the kernel's tables, which are in kernel.
	resident, kernel int64
}

func (u usage) bytes() int64 { return u.resident + u.kernel }

func usageOf(pid int) (u usage, err error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return u, err
	}
	stat, err := p.Stat()
	if err != nil {
		return u, err
	}
	u.at, u.cpu = time.Now(), time.Duration(stat.CPUTime()*float64(time.Second))

	dir := filepath.Join("/proc", strconv.Itoa(pid))
	smaps, err := os.ReadFile(filepath.Join(dir, "smaps"))
	counts := true
	for line := range strings.Lines(string(smaps)) {
		if fields := strings.Fields(line); !strings.HasSuffix(fields[0], ":") {
			counts = !strings.Contains(line, "bpf-map")
		} else if counts {
			u.resident += 1024 * valueOf(line, "Rss:")
		}
	}
	descriptors, _ := filepath.Glob(filepath.Join(dir, "fdinfo", "*")) // The pattern is sound.
	for _, path := range descriptors {
		info, _ := os.ReadFile(path) // It may have been closed.
		for line := range strings.Lines(string(info)) {
			u.kernel += valueOf(line, "memlock:")
		}
	}
	return u, err
}

func valueOf(line, name string) (n int64) {
	if rest, ok := strings.CutPrefix(line, name); ok {
		_, _ = fmt.Sscan(rest, &n) // The kernel wrote a number.
	}
	return n
}

// An ownCost is that of one attach, with default flags, to a job of several ranks.
type ownCost struct {
	processes int
	// early is after the credit and the first searches, and peak the most memory at any time.
	start, early, last, peak usage
}

// settling is how long memphase is left to spend its credit.
const settling = time.Minute

// measureOwn runs a Llama in each process. They wait between steps, as for a GPU, so that together they take one core.
func measureOwn(ctx context.Context, memphase string, processes int, length time.Duration) (c ownCost, err error) {
	workers, errs := make([]*worker, processes), make([]error, processes)
	var starting sync.WaitGroup
	for i := range workers {
		starting.Go(func() { workers[i], errs[i] = startWorker(ctx, workload{name: "llama"}) })
	}
	starting.Wait()
	var pids []int
	for _, w := range workers {
		if w != nil {
			defer w.stop()
			pids = append(pids, w.pid())
		}
	}
	if err := errors.Join(errs...); err != nil {
		return c, err
	}

	c.processes = processes
	err = whileAttached(ctx, memphase, pids, nil, func(tracer int) (err error) {
		if c.start, err = usageOf(tracer); err != nil {
			return err
		}
		for i := 0; time.Since(c.start.at) < settling+length; i++ {
			if _, err := workers[i%processes].takeStep(); err != nil {
				return err
			}
			if c.last, err = usageOf(tracer); err != nil {
				return err
			}
			if time.Since(c.start.at) < settling {
				c.early = c.last
			}
			if c.last.bytes() > c.peak.bytes() {
				c.peak = c.last
			}
		}
		return nil
	}, unchecked)
	return c, err
}

func (c *ownCost) print(out io.Writer) {
	share := func(from, to usage) float64 { return 100 * float64(to.cpu-from.cpu) / float64(to.at.Sub(from.at)) }
	const mb = 1_000_000
	fmt.Fprintf(out, "\nmemphase itself, on %d processes\n", c.processes)
	fmt.Fprintf(out, "  %.1f%% of a core in the first %v, and %.1f%% in the next %v\n",
		share(c.start, c.early), settling, share(c.early, c.last), c.last.at.Sub(c.early.at).Round(time.Second))
	fmt.Fprintf(out, "  %d MB after the first, %d MB at the end, of which the kernel's tables are %d; %d MB at most\n",
		c.early.bytes()/mb, c.last.bytes()/mb, c.last.kernel/mb, c.peak.bytes()/mb)
}
