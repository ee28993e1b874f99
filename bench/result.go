package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A result holds the rounds of one workload.
type result struct {
	workload
	description string
	rounds      []round
	// absent says why an arm could not run.
	absent map[arm]error
}

func (r *result) has(a arm) bool {
	_, ok := r.rounds[0][a]
	return ok
}

func (r *result) missesTarget() bool {
	return r.name == "cuda" && r.has(traced) && r.has(empty) && overEmpty(traced)(r.rounds) > target
}

func (r *result) print(out io.Writer) {
	unit, scale, heading, ratio := "ms", float64(time.Millisecond), "ratio to untraced", slowdown
	if total(untraced)(r.rounds) < scale {
		unit, scale = "us", float64(time.Microsecond)
	}
	if r.perTensor && r.has(empty) {
		heading, ratio = "ratio to empty probes", overEmpty
	}

	fmt.Fprintf(out, "\n%s: %s\n", r.title, r.description)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "  \t%s\tadded %[1]s\t%s\n", unit, heading)
	for _, a := range append([]arm{untraced}, r.arms...) {
		if err := r.absent[a]; err != nil {
			fmt.Fprintf(table, "  %s\t-\t-\tnot run: %v\n", a, err)
		}
		if !r.has(a) {
			continue
		}
		fmt.Fprintf(table, "  %s\t%.2f\t", a, total(a)(r.rounds)/scale)
		if a != untraced {
			fmt.Fprintf(table, "%s\t%s", r.estimate(added(a), scale), r.estimate(ratio(a), 1))
		} else {
			fmt.Fprint(table, "-\t-")
		}
		fmt.Fprintln(table)
	}
}

func printLatencies(out io.Writer) {
	if n := len(attachTimes); n > 0 {
		slices.Sort(attachTimes)
		slices.Sort(detachTimes)
		fmt.Fprintf(out, "\nOf %d attaches: probes on after %.2f s (at most %.2f), and memphase gone %.2f s after Ctrl-C (at most %.2f)\n",
			n, attachTimes[n/2].Seconds(), attachTimes[n-1].Seconds(), detachTimes[n/2].Seconds(), detachTimes[n-1].Seconds())
	}
}

func (r *result) estimate(s statistic, scale float64) string {
	low, high := s.interval(r.rounds)
	return fmt.Sprintf("%.3f [%.3f, %.3f]", s(r.rounds)/scale, low/scale, high/scale)
}

func describeMachine() string {
	model := "unknown CPU"
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			model = cpus[0].ModelName
			// Traps cost far more in a guest.
			if slices.Contains(cpus[0].Flags, "hypervisor") {
				model += " (virtual machine)"
			}
		}
	}
	var system unix.Utsname
	_ = unix.Uname(&system)
	return fmt.Sprintf("%s, %d CPUs, Linux %s", model, runtime.NumCPU(), unix.ByteSliceToString(system.Release[:]))
}
