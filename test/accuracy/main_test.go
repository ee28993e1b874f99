// Package accuracy_test runs the examples under memphase, and judges its verdicts.
package accuracy_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// shortList names the cases that every run of the tests has.
var shortList = []string{"incident-gradients", "fault-fragments", "fault-killed-by-kernel", "growth-backlog", "growth-pool", "growth-filling", "growth-full-cache"}

var (
	casesFlag = flag.String("cases", "", "run the cases that match this `regexp` (default: a short list)")
	seedsFlag = flag.String("seeds", "0", "the `list` of seeds, such as 0,1,2")
	lateFlag  = flag.Int("late", 0, "run the late variants, whose faults begin after so many `seconds`")
	jobsFlag  = flag.Int("jobs", 3, "how many jobs run at once")
	withFlag  = flag.String("with", "", "more `flags` for memphase, such as a tight budget")
	keepFlag  = flag.String("keep", "", "the `folder` in which to leave each run's recording, output and script")
)

var (
	allCases = slices.Concat(gpuCases, hostCases)
	// interrupted ends at Ctrl-C, so that the runs can clean up.
	interrupted context.Context
	results     table
)

func TestMain(m *testing.M) {
	testenv.UnsetOTel()
	var stop context.CancelFunc
	interrupted, stop = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	m.Run()
	results.write(os.Stdout)
}

func TestAccuracy(t *testing.T) {
	pattern, err := regexp.Compile(*casesFlag)
	check(t, err)
	cases := slices.Clone(allCases)
	if *lateFlag == 0 && *seedsFlag == "0" {
		cases = slices.Concat(cases, growthCases, libraryCases(t))
	}
	cases = slices.DeleteFunc(cases, func(c Case) bool {
		return !pattern.MatchString(c.Name) || *casesFlag == "" && !slices.Contains(shortList, c.Name)
	})
	if len(cases) == 0 {
		t.Fatalf("no case matches %q", *casesFlag)
	}
	if *lateFlag < 0 {
		t.Fatalf("-late %d is negative", *lateFlag)
	}
	if *lateFlag > 0 {
		cases = lateVariants(cases, time.Duration(*lateFlag)*time.Second)
	}

	var seeds []int
	for word := range strings.FieldsSeq(strings.ReplaceAll(*seedsFlag, ",", " ")) {
		seed, err := strconv.Atoi(word)
		check(t, err)
		seeds = append(seeds, seed)
	}
	runAll(t, cases, seeds...)
}

// A case that is badly written should not take a run to show it.
func TestCases(t *testing.T) {
	seen := make(map[string]bool)
	for _, c := range slices.Concat(allCases, growthCases, libraryCases(t)) {
		if seen[c.Name] {
			t.Errorf("two cases are named %s", c.Name)
		}
		seen[c.Name] = true
		script := readScript(t, c.Script)
		for _, w := range slices.Concat(c.Wants, c.Notes) {
			if w.Line != "" && !slices.ContainsFunc(script.lines, w.marks) {
				t.Errorf("%s: no line of %s ends in # %s", c.Name, c.Script, w.Line)
			}
		}
	}
	for _, name := range shortList {
		if !seen[name] {
			t.Errorf("%s is on the short list, and is no case", name)
		}
	}
}

// runAll runs each case and its twin under each seed, as subtests.
func runAll(t *testing.T, cases []Case, seeds ...int) {
	testenv.NeedRoot(t)
	if len(seeds) == 0 || *jobsFlag < 1 {
		t.Fatal("there must be a seed, and room for a job")
	}
	binary := memphase(t)
	var runs []run
	for _, c := range cases {
		for _, seed := range seeds {
			runs = append(runs, run{c, seed, false})
			if len(c.Wants) > 0 {
				runs = append(runs, run{c, seed, true})
			}
		}
	}

	// The early jobs mostly sleep, so -parallel, which goes by the cores, is the wrong bound.
	slots := make(chan struct{}, *jobsFlag)
	var group sync.WaitGroup
	defer group.Wait()
	for i, r := range runs {
		if slots <- struct{}{}; interrupted.Err() != nil {
			t.Fatal("interrupted")
		}
		row := results.add(r)
		group.Go(func() {
			defer func() { <-slots }()
			t.Run(r.name(), func(t *testing.T) {
				began := time.Now()
				t.Cleanup(func() {
					row.result = resultOf(t)
					fmt.Printf("%3d/%d  %-7s %s (%.0f s)\n", i+1, len(runs), row.result, r.name(), time.Since(began).Seconds())
				})
				row.verdict = r.try(t, binary)
			})
		})
	}
}

func memphase(t *testing.T) string {
	if path := os.Getenv("MEMPHASE_BINARY"); path != "" {
		if !filepath.IsAbs(path) {
			path = filepath.Join(testenv.Root(t), path)
		}
		return path
	}
	path := filepath.Join(t.TempDir(), "memphase")
	if out, err := exec.CommandContext(interrupted, "go", "build", "-buildvcs=false", "-o", path, "../../cmd/memphase").CombinedOutput(); err != nil {
		t.Fatalf("build memphase: %v\n%s", err, out)
	}
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
