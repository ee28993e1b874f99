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
}

func (r *result) has(a arm) bool {
	_, ok := r.rounds[0][a]
	return ok
}

func (r *result) missesTarget() bool {
	return r.perTensor && r.has(traced) && overEmpty(traced)(r.rounds) > target
}

func (r *result) print(out io.Writer) {
	unit, scale, heading, ratio := "ms", float64(time.Millisecond), "ratio to untraced", slowdown
	if r.perTensor {
		unit, scale, ratio = "us", float64(time.Microsecond), overEmpty
		heading = fmt.Sprintf("ratio to empty probes (target %g)", target)
	}

	fmt.Fprintf(out, "\n%s: %s\n", r.title, r.description)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "  \t%s\tadded %[1]s\t%s\n", unit, heading)
	for _, a := range []arm{untraced, empty, traced, native, history} {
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

func (r *result) estimate(s statistic, scale float64) string {
	low, high := s.interval(r.rounds)
	return fmt.Sprintf("%.2f [%.2f, %.2f]", s(r.rounds)/scale, low/scale, high/scale)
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
