// Command cluster measures memphase report on the recordings of a large job,
// which it makes up unless their folder exists.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/memphase/memphase/internal/clustertest"
)

const leakingRank = 17

var (
	binary   = flag.String("memphase", "bin/memphase", "the program to measure")
	nodes    = flag.Int("nodes", 32, "the number of nodes, each with 8 ranks; at least 3")
	steps    = flag.Int("steps", 10_000, "the number of steps")
	full     = flag.Bool("full", true, "measure --full too, which takes minutes")
	generate = flag.Bool("generate", false, "only write the recordings")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: go run ./bench/cluster [flags] FOLDER")
	}
	if err := run(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(folder string) error {
	if *generate {
		job := clustertest.Job{Name: "bench", Nodes: *nodes, RanksPerNode: 8, Steps: *steps, Edit: func(r *clustertest.Rank) {
			if r.Rank == leakingRank {
				r.Leak = 1 << 20
			}
		}}
		return job.Write(folder)
	}
	if _, err := os.Stat(folder); err != nil {
		// A child's peak memory starts from its parent's, so this process stays small.
		generator := exec.Command(os.Args[0], append([]string{"-generate"}, os.Args[1:]...)...)
		if out, err := generator.CombinedOutput(); err != nil {
			return fmt.Errorf("generate: %w: %s", err, out)
		}
	}

	if _, err := measure(folder, "--format", "json"); err != nil {
		return err
	}
	quick, err := measure(folder)
	if err != nil {
		return err
	}
	if want := fmt.Sprintf("on rank %d alone", leakingRank); !bytes.Contains(quick, []byte(want)) {
		return fmt.Errorf("the report does not say %q", want)
	}
	if !*full {
		return nil
	}
	whole, err := measure(folder, "--full")
	if err == nil && !bytes.Equal(quick, whole) {
		return fmt.Errorf("--full gives another report")
	}
	return err
}

func measure(folder string, flags ...string) ([]byte, error) {
	args := append([]string{"report"}, flags...)
	cmd := exec.Command(*binary, append(args, folder)...)
	cmd.Stderr = os.Stderr
	start := time.Now()
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	state := cmd.ProcessState
	fmt.Printf("%-22s %7.2f s wall %7.2f s CPU %5d MiB peak %7d lines\n", strings.Join(args, " "), time.Since(start).Seconds(),
		(state.UserTime() + state.SystemTime()).Seconds(), state.SysUsage().(*syscall.Rusage).Maxrss>>10, bytes.Count(out, []byte("\n")))
	return out, nil
}
