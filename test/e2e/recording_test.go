package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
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

// This is the same job in version 2, which it ran for 20 steps.
func TestFormatVersion2(t *testing.T) {
	path := filepath.Join(testenv.Root(t), "test/e2e/testdata/version2.db")
	for _, r := range []report{readReport(t, path), readReport(t, "--full", path)} {
		if len(r.Findings) != 1 || r.main(t).Steps != 20 || r.main(t).Holders == nil {
			t.Fatalf("findings are %+v", r.Findings)
		}
		if f := r.Findings[0]; f.Site.Line != 41 || f.BytesPerStep != 4<<20 || !strings.HasPrefix(f.Holder, "log[*] (list of ") {
			t.Errorf("found %+v", f)
		}
	}
}

// Version 3 has snapshots. This is examples/fault_fragments.py.
func TestFormatVersion3(t *testing.T) {
	path := filepath.Join(testenv.Root(t), "test/e2e/testdata/version3.db")
	for _, r := range []report{readReport(t, path), readReport(t, "--full", path)} {
		if len(r.problems()) != 2 || r.Findings[0].Kind != "oom" || len(r.Findings[0].Postmortem.Held) == 0 || r.Findings[1].Kind != "fragmented" {
			t.Errorf("findings are %+v", r.Findings)
		}
	}
}

func TestReportOfSeveralRecordings(t *testing.T) {
	path := filepath.Join(testenv.Root(t), sample)
	one, twice := readReport(t, path), readReport(t, path, path)
	if len(twice.Processes) != len(one.Processes) || len(twice.Findings) != len(one.Findings) {
		t.Errorf("a recording that is given twice has %d processes and %d findings", len(twice.Processes), len(twice.Findings))
	}

	p := memphase(t, "report", "--fail-on-leak", "-o", "report.txt", path).wantStatus(3)
	written, err := os.ReadFile(filepath.Join(p.cmd.Dir, "report.txt"))
	check(t, err)
	if printed := memphase(t, "report", path).wantStatus(0).stdout.String(); string(written) != printed {
		t.Errorf("the file has:\n%s\nand stdout:\n%s", written, printed)
	}
}

// twoJobs returns a folder with the recordings of two nodes. In one of their jobs, rank 2 leaks.
func twoJobs(t *testing.T) string {
	folder := t.TempDir()
	leak := func(r *clustertest.Rank) {
		if r.Identity.Role = "policy"; r.Rank == 2 {
			r.Leak = 1 << 20
		}
	}
	check(t, (&clustertest.Job{Name: "leaky", Nodes: 2, RanksPerNode: 2, Steps: 20, Edit: leak}).Write(folder))
	check(t, (&clustertest.Job{Name: "sound", Nodes: 2, RanksPerNode: 2, Steps: 20}).Write(folder))
	return folder
}

func TestReportOfFolder(t *testing.T) {
	folder := twoJobs(t)
	wantText(t, &memphase(t, "report", "--fail-on-leak", folder).wantStatus(3).stdout,
		"on rank 2 alone, of 4, in job leaky, role policy", "job sound: 4 ranks on 2 hosts, from RANK", "(python train.py, policy, rank 2) on n01")
	wantText(t, &memphase(t, "report", "--fail-on-leak", "--job", "sound", folder).wantStatus(0).stdout, "NO LEAK FOUND")
	wantText(t, &memphase(t, "report", "--job", "leaky", "--rank", "3", folder).wantStatus(0).stdout, "NO LEAK FOUND", "rank 3 of 4, from RANK")
	wantText(t, &memphase(t, "report", "--fail-on-leak", filepath.Join(folder, "n00")).wantStatus(0).stderr, "has not seen ranks 2-3, of 4")

	wantOneLine(t, memphase(t, "report", "--job", "other", folder), 1, `choose from "leaky" and "sound"`)
	wantOneLine(t, memphase(t, "report", "--rank", "4", folder), 1, "no process has rank 4")
	wantOneLine(t, memphase(t, "report", "--rank", "-1", folder), 2, "count from 0")
	wantOneLine(t, memphase(t, "report", t.TempDir()), 1, "has no recording")

	check(t, os.Truncate(filepath.Join(folder, "n01", "leaky.db"), 5000))
	p := memphase(t, "report", folder).wantStatus(0)
	wantText(t, &p.stderr, "passed over", "truncated")
	wantText(t, &p.stdout, "1 file or folder could not be read", "absent ranks 2-3, of 4")
	wantText(t, &memphase(t, "report", "--fail-on-leak", folder).wantStatus(1).stderr, "cannot pass")
}

func TestReportOfOtherPeoplesRecordings(t *testing.T) {
	user := sudotest.New(t, sudotest.NoRights)
	installed := user.Install(binary)
	folder := filepath.Join(filepath.Dir(installed), "recordings")
	// The copies can be read by all.
	check(t, os.CopyFS(folder, os.DirFS(twoJobs(t))))
	for _, node := range []string{"n00", "n01"} {
		check(t, os.Chmod(filepath.Join(folder, node, "leaky.db"), 0o600))
	}
	report := func(args ...string) *process {
		return start(t, user.Command(installed, append([]string{"report", folder}, args...)...))
	}
	wantText(t, &report().wantStatus(0).stderr, "permission denied", "1 more that you may not read")
	wantText(t, &report("--fail-on-leak").wantStatus(1).stderr, "cannot pass")
	wantText(t, &report("--fail-on-leak", "--job", "sound").wantStatus(0).stderr, "passes, but 2 files or folders could not be read")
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
			// Problems come first. The pages that the leak pins in the heap may follow as a note.
			r := readReport(t, moved)
			if all := r.Findings; len(all) == 0 || all[0].Severity != "problem" || all[0].Phase != "score/forward" || len(all) > 1 && all[1].Severity != "note" {
				t.Errorf("findings are %+v", r.Findings)
			}
			if text := memphase(t, "report", moved).wantStatus(0).stdout.String(); strings.Contains(text, "is not closed") != (victim == "memphase") {
				t.Errorf("the report is:\n%s", text)
			}
		})
	}
}
