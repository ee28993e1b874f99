package html_test

import (
	"io"
	"testing"

	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/test/corpus"
)

// pageOfJob has room for only so many points.
func pageOfJob(t *testing.T, job *jobtest.Job, points int) string {
	rules, err := builtIn(nil)
	check(t, err)
	a := analysis.AnalyzeSteps(job.Recording(), rules, analysis.Steps{})
	_, size := html.Charted(a.Report)
	size.Points = points
	subject := chart.Subject{Analysis: a, Process: a.Of(&a.Processes[0]), Findings: a.Findings}
	charts := map[record.ProcessID]*chart.Data{job.Process.ID: subject.Build(size)}
	return save(t, func(w io.Writer) error { return html.Write(w, a.Report, charts) })
}

func TestPeaksInALongRun(t *testing.T) {
	job := jobtest.New()
	job.Call("build", 4<<20, 1)
	job.Loop(5000, func(step int) {
		job.Call("load", 0, 0)
		job.Call("score", 0, 0)
		peak := int64(5 << 20)
		if step == 4255 {
			peak = 8 << 20
		}
		job.Intervals[len(job.Intervals)-1].Usage = []record.Usage{{Pool: jobtest.Pool, Allocated: peak - 4<<20, Freed: peak - 4<<20, Peak: peak, Live: 4 << 20}}
	})
	p := browsertest.Open(t, pageOfJob(t, job, 3000))
	p.Click("label:has([value=peak])")
	p.Want("#ledgers", "8.00 MiB")
	p.Want("#flame-note", "8.00 MiB were live at the peak: cuda-tensor:0 in step 4,255, in score")
	p.Want("#lines", "the rest of the peak, in score", "in build")

	// Seven steps share a point, and 4,250 to 4,256 would be one.
	p.Set("#first", "4250")
	p.Set("#last", "4254")
	p.Want("#flame-note", "5.00 MiB were live at the peak: cuda-tensor:0 in steps 4,250 to 4,254, in score")
	p.Point(".u-over", 0.99, 0.5)
	p.Want("#tip", "steps 4,250 to 4,254", "cuda-tensor: 4.00 MiB, and 5.00 MiB at its peak")

	// The controls say which steps are shown.
	p.Set("#first", "4240")
	p.Want("#first", "4236")
	p.Set("#last", "9999")
	p.Want("#last", "5000")
	for range 3 {
		p.Click("#later")
	}
	p.Lacks("#last, #flame-note", "5001", "5,001")
}

func TestOnlyWhatIsResidentIsStacked(t *testing.T) {
	p := browsertest.Open(t, pageOf(t, corpus.Unpack(t, "healthy-sparse-mapping")))
	p.Point(".u-over", 0.001, 0.5)
	p.Want("#tip", "of at most 16.0 GiB mapped")
	p.Await(`plots[0].scales.y.max < 2 ** 30`)
	p.Lacks("#plots .legend", "resident or not")

	// The job leaks segments that it no longer maps.
	p.Load(pageOf(t, corpus.Unpack(t, "fault-segments")))
	p.Point(".u-over", 0.999, 0.5)
	p.Want("#tip", "shm, resident or not: 200 MiB")
}

func TestLibrariesAreNotTheUsersCode(t *testing.T) {
	job := jobtest.New()
	job.Call("build", 64<<20, 1)
	native := func(module, file, name string) record.Frame {
		return record.Frame{Function: &record.Function{Kind: record.NativeCode, Module: module, File: file, Name: name}, Line: len(file)}
	}
	stack := job.Intervals[0].Stack
	stack.Frames = append([]record.Frame{native("/opt/ray/lib/libopenblas.so", "", "blas_memory_alloc"), native("/app/lib/mine.so", "/app/mine.c", "solve")}, stack.Frames...)
	job.Loop(20, func(int) {
		job.Call("load", 0, 0)
		job.Call("score", 0, 0)
	})
	p := browsertest.Open(t, pageOfJob(t, job, 3000))
	p.Want(`#flame-graph g:has([fill="var(--package)"]) div`, "blas_memory_alloc")
	p.Want(`#flame-graph g:has([fill="var(--own)"]) div`, "in solve", "in build")
	p.Want("#lines", "train.py:2 in build")
	p.Lacks("#lines", "blas_memory_alloc", "solve")
}
