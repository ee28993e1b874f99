package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// sample is a recording of examples/leak_torch.py on CUDA, in version 1 of the
// format. It is never made anew: every release must read it.
const sample = "test/e2e/testdata/version1.db"

func TestFormatVersion1(t *testing.T) {
	r := readReport(t, filepath.Join(testenv.Root(t), sample))
	if len(r.Findings) != 1 {
		t.Fatalf("findings are %+v", r.Findings)
	}
	// The job ran 12 steps, and said that it leaked 4 MiB in each.
	f := r.Findings[0]
	if f.Layer != "cuda-tensor" || f.Phase != "evaluate" || f.Site.Line != 41 || f.BytesPerStep != 4<<20 || r.main(t).Steps != 12 {
		t.Errorf("found %+v in %d steps", f, r.main(t).Steps)
	}
}

func TestReportOfSeveralRecordings(t *testing.T) {
	path := filepath.Join(testenv.Root(t), sample)
	one, two := readReport(t, path), readReport(t, path, path)
	if len(two.Processes) != 2*len(one.Processes) || len(two.Findings) != 2*len(one.Findings) {
		t.Errorf("two recordings give %d processes and %d findings", len(two.Processes), len(two.Findings))
	}

	p := memphase(t, "report", "--fail-on-leak", "-o", "report.txt", path).wantStatus(3)
	written, err := os.ReadFile(filepath.Join(p.cmd.Dir, "report.txt"))
	check(t, err)
	if printed := memphase(t, "report", path).wantStatus(0).stdout.String(); string(written) != printed {
		t.Errorf("the file has:\n%s\nand stdout:\n%s", written, printed)
	}
}

func TestKilled(t *testing.T) {
	for _, victim := range []string{"memphase", "job"} {
		t.Run(victim, func(t *testing.T) {
			testenv.NeedRoot(t)
			job := torchJob(testenv.TorchCPU(t), "train.py", "cpu", "score").start(t, "1,16")
			job.awaitOutput("paused before 1")
			recording := filepath.Join(t.TempDir(), "job.db")
			tracer := attach(t, job, recording)
			job.resume()
			tracer.await("steps were recorded", func() bool { return stepsIn(t, recording) >= 13 })

			if victim == "job" {
				job.signal(os.Kill)
				wantText(t, &tracer.wantStatus(0).stderr, "killed by signal 9")
			} else {
				tracer.signal(os.Kill)
				tracer.wantStatus(-1)
				job.resume()
				job.wantStatus(0)
			}

			// The one file is enough, wherever it is taken.
			moved := filepath.Join(t.TempDir(), "moved.db")
			check(t, os.Rename(recording, moved))
			if r := readReport(t, moved); len(r.Findings) != 1 || r.Findings[0].Phase != "score/forward" {
				t.Errorf("findings are %+v", r.Findings)
			}
		})
	}
}
