package e2e_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/memphase/memphase/internal/testenv"
)

var cycles = flag.Int("cycles", map[bool]int{false: 6, true: 1000}[long], "how many times to attach to the job that must not change")

// Two memphases at a time come and go, and a third of them are killed, at any moment from their start on.
func TestResultsStayTheSame(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.TorchCPU(t), "exact.py").start(t, "")
	results := func() []string { return strings.Fields(job.stdout.String()) }
	job.await("it had a result untraced", func() bool { return len(results()) > 0 })
	mounts, err := os.ReadFile("/proc/" + job.pid() + "/mountinfo")
	check(t, err)

	var begun atomic.Int64
	t.Run("cycles", func(t *testing.T) {
		for lane := range uint64(2) {
			t.Run(fmt.Sprint(lane), func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(lane, 1))
				for n := begun.Add(1); n <= int64(*cycles) && !t.Failed(); n = begun.Add(1) {
					t.Run(fmt.Sprint(n), func(t *testing.T) {
						cycle(t, job, n%3 == 0, n%6 == 0, time.Duration(random.Int64N(int64(time.Second))))
					})
				}
			})
		}
	})

	if patched := testenv.PatchedFiles(t, job.cmd.Process.Pid, "lib"); patched != nil {
		t.Errorf("probes are left in %v", patched)
	}
	if now, err := os.ReadFile("/proc/" + job.pid() + "/mountinfo"); err != nil || string(now) != string(mounts) {
		t.Errorf("the mounts have changed (%v)", err)
	}
	check(t, job.stdin.Close())
	job.wantStatus(0)
	all := results()
	if distinct := slices.Compact(slices.Clone(all)); len(distinct) != 1 || len(all) < 3 {
		t.Errorf("%d runs gave the results %v", len(all), distinct)
	}
	t.Logf("%d cycles, and %d runs of the job", *cycles, len(all))
}

func cycle(t *testing.T, job *process, kill, early bool, wait time.Duration) {
	recording := filepath.Join(t.TempDir(), "job.db")
	var p *process
	if early {
		p = start(t, command(t, nil, "attach", "-o", recording, job.pid()))
		time.Sleep(2 * wait)
	} else {
		p = attach(t, job, recording, "--credit", "0s")
		time.Sleep(wait)
	}
	held := heldInKernel(p)
	if len(held) == 0 && !early {
		t.Fatal("memphase holds nothing in the kernel")
	}
	if kill {
		p.signal(os.Kill)
		p.wantStatus(-1)
	} else {
		p.signal(syscall.SIGINT)
		p.wantStatus(0)
	}
	if !early {
		readReport(t, recording)
	}
	job.await("the kernel had let go of all", func() bool { return !slices.ContainsFunc(held, func(exists func() bool) bool { return exists() }) })
}

var kernelObject = regexp.MustCompile(`(?m)^(prog|map|link)_id:\s+(\d+)`)

// heldInKernel returns, for each BPF object that a process has open, a test of whether it still exists.
func heldInKernel(p *process) (held []func() bool) {
	paths, _ := filepath.Glob("/proc/" + p.pid() + "/fdinfo/*")
	for _, path := range paths {
		info, _ := os.ReadFile(path) // It may have been closed since.
		for _, match := range kernelObject.FindAllStringSubmatch(string(info), -1) {
			id, _ := strconv.Atoi(match[2])
			// To open an object would keep it alive for a moment, so this only asks for the next ID.
			held = append(held, func() bool {
				switch match[1] {
				case "prog":
					next, err := ebpf.ProgramGetNextID(ebpf.ProgramID(id - 1))
					return err == nil && int(next) == id
				case "map":
					next, err := ebpf.MapGetNextID(ebpf.MapID(id - 1))
					return err == nil && int(next) == id
				}
				l, err := link.NewFromID(link.ID(id))
				if err == nil {
					_ = l.Close()
				}
				return !errors.Is(err, os.ErrNotExist)
			})
		}
	}
	return held
}

func TestGreenlets(t *testing.T) {
	job := plainJob(t, "green.py")
	tr := byRun(t, job)
	if tr.truth.BytesPerStep != 1<<20 || len(tr.problems()) != 1 || tr.problems()[0].Site.Line != job.line(t, "serve") {
		t.Errorf("the job kept %d bytes a step, and the findings are %+v", tr.truth.BytesPerStep, tr.Findings)
	}
}

func TestGoJob(t *testing.T) {
	testenv.NeedRoot(t)
	program, recording := filepath.Join(t.TempDir(), "gojob"), filepath.Join(t.TempDir(), "job.db")
	start(t, exec.Command("go", "build", "-buildvcs=false", "-o", program, "./testdata/gojob")).wantStatus(0)
	p := memphase(t, "run", "-o", recording, "--step", "leak", "--", program).wantStatus(0)
	wantText(t, &p.stdout, "done")
	// Only a window on malloc, with its return probes, can have seen this.
	if r := readReport(t, recording); r.main(t).Coverage["heap"] != "windows" || len(r.problems()) != 1 || r.problems()[0].Layer != "heap" {
		t.Errorf("with the heap as %q, the findings are %+v", r.main(t).Coverage["heap"], r.Findings)
	}
}
