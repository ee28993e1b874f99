package accuracy_test

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

const (
	recording = "job.db"
	// longestDelay bounds the random while between an attach and the word to the job to begin.
	longestDelay = 3 * time.Second
)

// A run is a case under a seed, with its fault or fixed.
type run struct {
	Case
	seed  int
	fixed bool
}

func (r run) name() string {
	name := r.Name
	if r.fixed {
		name += ".fixed"
	}
	if r.seed != 0 {
		name += fmt.Sprint(".seed", r.seed)
	}
	return name
}

// An outcome is what a run has left to be judged, under the names of the original script.
type outcome struct {
	Processes []traced
	Findings  []finding
	// log is memphase's stderr, and jobLog the job's.
	log, jobLog string
	// status is the job's, and gate that of report --fail-on-leak.
	status, gate int
}

// traced has the fields of a process in the JSON report that the table shows.
type traced struct {
	Steps    int
	Overhead struct {
		Gaps int `json:"gap_count"`
	}
}

// try runs the job, and fails the test unless the verdict is right.
func (r run) try(t *testing.T, binary string) *verdict {
	dir, script := r.folder(t), readScript(t, r.Script)
	hash := fnv.New64()
	hash.Write([]byte(r.Name))
	random := rand.New(rand.NewPCG(hash.Sum64(), uint64(r.seed)))
	path, restore := script.path, strings.NewReplacer()
	if r.seed != 0 {
		path, restore = script.disguise(t, dir, random)
	}

	c := r.commands(t, path)
	box := newSandbox(t, dir)
	job, tracer := r.trace(box, binary, c, random)
	report := box.start("report", nil, []string{binary, "report", "--format", "json", "--fail-on-leak", recording})
	o := outcome{log: tracer.stderr(), jobLog: job.stderr(), status: job.wait(), gate: report.wait()}
	if err := json.Unmarshal([]byte(restore.Replace(report.stdout())), &o); err != nil {
		t.Fatalf("read the report: %v\n%s%s", err, report.stderr(), o.log)
	}

	v := r.judge(script, o)
	if len(v.faults) > 0 {
		t.Errorf("\n%s\n\nfindings:\n%s\nmemphase:\n%s", strings.Join(v.faults, "\n"), list(o.Findings), excerpt(o.log))
		if job != tracer && o.status != 0 && (r.fixed || !r.Fails) {
			t.Logf("job:\n%s", excerpt(job.stderr()))
		}
	}
	return v
}

func (r run) folder(t *testing.T) string {
	if *keepFlag == "" {
		return t.TempDir()
	}
	dir, err := filepath.Abs(filepath.Join(*keepFlag, r.name()))
	check(t, err)
	// Only what an earlier run has left is replaced.
	if exists(filepath.Join(dir, "memphase.stderr")) || exists(filepath.Join(dir, "job.stderr")) {
		check(t, os.RemoveAll(dir))
	}
	check(t, os.MkdirAll(dir, 0o755))
	return dir
}

type commands struct {
	job, outsider []string
	// All get the machine's variables, and memphase gets the interpreter's only to pass them on.
	machine, python []string
}

func (r run) commands(t *testing.T, script string) (c commands) {
	var python testenv.Torch
	switch r.Python {
	case Plain:
		python.Python = testenv.Python(t, "3.11")
	case TorchCPU:
		python = testenv.TorchCPU(t)
	case TorchCUDA:
		python, c.machine = testenv.TorchCUDA(t), testenv.SharedGPUs(t)
	case Ray:
		python = testenv.Ray(t)
	case Frameworks:
		python = testenv.Frameworks(t)
	case JAX:
		python = testenv.JAX(t)
	}
	c.python = slices.Concat(c.machine, python.Env, r.Env)
	c.machine = append(c.machine, r.Env...)

	var flags []string
	if r.fixed {
		flags = append(flags, "--fixed")
	}
	if r.seed != 0 {
		flags = append(flags, fmt.Sprint("--seed=", r.seed))
	}
	if r.Late != 0 {
		flags = append(flags, fmt.Sprint("--late=", r.Late.Seconds()))
	}
	c.job = slices.Concat([]string{python.Python, script}, r.Args, flags)
	if r.Outsider != nil {
		c.outsider = slices.Concat([]string{python.Python, script}, r.Outsider, flags)
	}
	if r.MemoryLimit != 0 {
		c.job[0] = testenv.Confined(t, python.Python, fmt.Sprint(r.MemoryLimit))
	}
	return c
}

// trace returns once the job and memphase have ended. Under memphase run they are one.
func (r run) trace(box *sandbox, binary string, c commands, random *rand.Rand) (job, tracer *process) {
	if c.outsider != nil {
		defer box.start("outsider", c.python, c.outsider).kill()
	}
	if r.seed == 0 || !r.Attach {
		tracer = box.start("memphase", c.python, slices.Concat([]string{binary, "run", "-o", recording}, strings.Fields(*withFlag), []string{"--"}, c.job))
		r.wait(tracer)
		return tracer, tracer
	}

	// The job runs healthy steps until this file exists, however long memphase takes to start.
	signals := box.t.TempDir()
	begin, ready := filepath.Join(signals, "begin"), filepath.Join(signals, "ready")
	job = box.start("job", c.python, slices.Concat(c.job, []string{"--after", begin}))
	if !job.await(job.ready) {
		box.t.Fatalf("the job did not reach its loop:\n%s", excerpt(job.stderr()))
	}
	tracer = box.start("memphase", c.machine, append([]string{binary, "attach", "-o", recording, "--ready-file", ready, job.pid()}, strings.Fields(*withFlag)...))
	if !tracer.await(func() bool { return exists(ready) }) {
		box.t.Fatalf("memphase did not attach:\n%s", tracer.stderr())
	}
	if job.endsWithin(time.Duration(random.Int64N(int64(longestDelay)))) {
		box.t.Fatalf("the job ended in its healthy steps:\n%s", excerpt(job.stderr()))
	}
	check(box.t, os.WriteFile(begin, nil, 0o644))
	r.wait(job)
	// A job that is killed can leave children, which memphase would follow for ever.
	if !tracer.endsWithin(10 * time.Second) {
		_ = tracer.cmd.Process.Signal(os.Interrupt) // It may have ended since.
	}
	if status := tracer.wait(); status != 0 {
		box.t.Errorf("memphase attach exited with %d:\n%s", status, excerpt(tracer.stderr()))
	}
	return job, tracer
}

// wait waits for the job to end, with patience that begins after its healthy steps.
func (r run) wait(job *process) {
	job.endsWithin(r.Late)
	job.wait()
}

// excerpt returns the start of some output, which in memphase's has the top of the summary.
func excerpt(text string) string {
	const most = 40
	lines := strings.SplitAfter(text, "\n")
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("(%d more lines; KEEP=folder keeps them)", len(lines)-most))
	}
	return strings.Join(lines, "")
}
