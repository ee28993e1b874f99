package e2e_test

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// confine returns the job so that it runs in a memory cgroup of its own.
func confine(t *testing.T, j job, limit string) job {
	j.Python = testenv.Confined(t, j.Python, limit)
	return j
}

// wantExplained checks the growth of anonymous and shared memory, most of which one line must have.
func (l ledger) wantExplained(t *testing.T, most string) {
	t.Helper()
	// On a busy machine the last census can be old. What came after it is not judged.
	l.Lines = slices.DeleteFunc(slices.Clone(l.Lines), func(line ledgerLine) bool { return line.Name == "since-census" })
	var growth int64
	for _, line := range l.Lines {
		// A worker's inherited pages shrink as it copies them.
		if line.Name != "files" && line.Name != "kernel" && line.Name != "inherited" {
			growth += line.Growth
		}
	}
	unexplained := math.Abs(float64(l.line("unexplained").Growth)) / float64(growth)
	t.Logf("%s: grew by %d MiB, %.2f%% unexplained", l.Scope, growth>>20, 100*unexplained)
	if growth < 8<<20 || unexplained > 0.05 {
		t.Errorf("the ledger is %+v", l)
	}
	largest := slices.MaxFunc(l.Lines, func(a, b ledgerLine) int { return cmp.Compare(a.Growth, b.Growth) })
	if most != "" && largest.Name != most {
		t.Errorf("%s grew most, not %s: %+v", largest.Name, most, l)
	}
}

func TestHostLedger(t *testing.T) {
	cpu, cuda := testenv.TorchCPU(t), testenv.TorchCUDA(t)
	for _, c := range []struct {
		fault, line string
		torch       testenv.Torch
	}{
		{"metrics", "", cpu},
		{"groups", "", cpu},
		{"offload", "pinned", cuda},
		{"aligned", "heap", cpu},
		{"survivors", "heap-kept", cpu},
		{"arenas", "heap-kept", cpu},
		{"references", "copied-since-fork", cpu},
		{"tensors", "cpu-tensor", cpu},
		{"sparse", "mmap", cpu},
		{"segments", "shm", cpu},
	} {
		if leftForLong(c.fault, "metrics", "groups", "aligned", "survivors", "tensors") {
			continue
		}
		t.Run(c.fault, func(t *testing.T) {
			job := torchJob(c.torch, "host.py", c.fault).with("GLOO_SOCKET_IFNAME=lo")
			tr := byRun(t, confine(t, job, "4G"))
			p, group := tr.main(t), only(t, tr.Ledgers, "cgroup")
			if group.Figures["limit_bytes"] != 4<<30 {
				t.Errorf("the cgroup's figures are %v", group.Figures)
			}
			// Segments that are closed are in no process's RSS.
			if c.line == "shm" {
				group.wantExplained(t, c.line)
				return
			}
			group.wantExplained(t, "")
			host := only(t, p.Ledgers, "host")
			host.wantExplained(t, c.line)

			switch mmap := p.layer("mmap"); c.fault {
			case "groups":
				if host.Figures["threads"] < 200 || host.Figures["descriptors"] < 200 {
					t.Errorf("480 process groups have left %v", host.Figures)
				}
			case "sparse":
				if f := tr.problems(); len(f) != 1 || f[0].Layer != "mmap" || f[0].Phase != "sparse" || math.Abs(float64(f[0].BytesPerStep)/(4<<20)-1) > 0.15 {
					t.Errorf("4 MiB are touched in each step, and the problems are %+v", f)
				}
				if mmap.Mapped < 16<<30 || mmap.Live < 100<<20 || mmap.Live > 170<<20 {
					t.Errorf("160 MiB of 16 GiB were touched, and the layer is %+v", mmap)
				}
			}
		})
	}
}

func TestHostLedgerAfterAttach(t *testing.T) {
	tr := byAttach(t, torchJob(testenv.TorchCPU(t), "host.py", "tensors"))
	host := only(t, tr.main(t).Ledgers, "host")
	host.wantExplained(t, "cpu-tensor")
	if before, rest := host.line("before-attach").Bytes, host.line("unexplained").Bytes; before == 0 || 50*max(rest, -rest) > host.Total.Bytes {
		t.Errorf("the ledger is %+v", host)
	}
}

func TestLedgerOfJobKilledAtItsLimit(t *testing.T) {
	job := confine(t, plainJob(t, "host.py", "aligned"), "120M")
	p := start(t, command(t, job.Env, append([]string{"run", "-o", "job.db"}, job.argv(t)...)...)).wantStatus(128 + 9)
	wantText(t, &p.stderr, "killed by signal 9", "of 120 MiB")
	r := readReport(t, filepath.Join(p.cmd.Dir, "job.db"))
	only(t, r.Ledgers, "cgroup").wantExplained(t, "")
	only(t, r.main(t).Ledgers, "host").wantExplained(t, "heap")
}

// A million blocks of 100 bytes leak.
func TestHeapLeak(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "heap.py", "10000")
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		tr := trace(t, job)
		f := tr.wantLeak(t, job, "heap", "annotate", "heap")
		total := tr.truth.BytesPerStep * int64(tr.truth.Steps)
		t.Logf("found %d bytes a step, and %d of %d in all", f.BytesPerStep, f.Bytes, total)
		if math.Abs(float64(f.Bytes-total)) > 0.15*float64(total) || tr.main(t).Coverage["heap"] != "windows" {
			t.Errorf("found %d bytes of %d, with coverage %v", f.Bytes, total, tr.main(t).Coverage)
		}
	})
	t.Run("fixed", func(t *testing.T) {
		byRun(t, torchJob(job.Torch, "heap.py", "0").with("STEP_SECONDS=0.02")).wantClean(t)
	})
	t.Run("too few steps in a burst", func(t *testing.T) {
		tr := byRun(t, torchJob(job.Torch, "heap.py", "1000", "6"))
		t.Logf("found %d bytes a step", tr.wantLeak(t, job, "heap", "annotate", "heap").BytesPerStep)
	})
	allocators := []string{"jemalloc"}
	if long {
		allocators = append(allocators, "tcmalloc", "mimalloc")
	}
	for _, allocator := range allocators {
		t.Run(allocator, func(t *testing.T) {
			tr := byAttach(t, job.with("LD_PRELOAD="+testenv.Allocator(t, allocator)))
			t.Logf("found %d bytes a step", tr.wantLeak(t, job, "heap", "annotate", "heap").BytesPerStep)
			only(t, tr.main(t).Ledgers, "host").wantExplained(t, "heap")
		})
	}
}

func TestPythonLeak(t *testing.T) {
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		for _, version := range []string{"3.11", "3.13"} {
			job := torchJob(testenv.Torch{Python: testenv.Python(t, version)}, "objects.py", "4096", "0", "30")
			if f := trace(t, job).wantLeak(t, job, "python", "log", "python"); f.Confidence != "medium" {
				t.Errorf("confidence is %s", f.Confidence)
			}
		}
	})
	// The line that asks for the arenas may be innocent, and the report must not be sure of it.
	tr := byRun(t, plainJob(t, "objects.py", "1024", "8192", "30"))
	if len(tr.Findings) != 1 || tr.Findings[0].Layer != "python" || tr.Findings[0].Confidence != "low" {
		t.Errorf("beside churn, the findings are %+v", tr.Findings)
	}
	byRun(t, plainJob(t, "objects.py", "0", "8192", "30")).wantClean(t)
}

func TestMappingsAreKnownByWhatMakesThem(t *testing.T) {
	t.Run("behind a wrapper of mmap", func(t *testing.T) {
		wrapper := testenv.CompileC(t, "testdata/wrapped.c", "-shared", "-fPIC", "-DWRAPPER")
		job := plainJob(t, "objects.py", "4096", "0", "30").with("LD_PRELOAD=" + wrapper)
		byRun(t, job).wantLeak(t, job, "python", "log", "python")
	})
	t.Run("under an allocator that PyTorch has built in", func(t *testing.T) {
		allocator := testenv.CompileC(t, "testdata/wrapped.c", "-shared", "-fPIC")
		job := torchJob(testenv.TorchCPU(t), "pooled.py").with("LD_PRELOAD="+allocator, "STEP_SECONDS=0.02")
		if f := byRun(t, job).wantLeak(t, job, "cpu-tensor", "keep", "pooled"); f.BytesPerStep != 2<<20 {
			t.Errorf("the tensors count twice in %d bytes a step", f.BytesPerStep)
		}
	})
}
