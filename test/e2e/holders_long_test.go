//go:build long

package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// Each run attaches to a busy job, and stops soon after the holder that takes longest has been announced.
// A job leaks all the while, so each gets only a few.
func TestNoWrongHolderInManyRuns(t *testing.T) {
	const jobs, runsEach = 20, 5
	testenv.NeedRoot(t)
	named := make(map[string]int)
	for n := range jobs {
		device := []string{"cpu", "CUDA"}[n%2]
		t.Run(device, func(t *testing.T) {
			j := torchJob(torchFor(t, device), "holders.py", strings.ToLower(device), "600")
			job := j.start(t, "")
			job.awaitOutput("running")
			for run := range runsEach {
				recording := filepath.Join(t.TempDir(), "job.db")
				tracer := attach(t, job, recording)
				// To name none is no wrong answer, and is counted below.
				start := time.Now()
				tracer.await("it named the cycle", func() bool {
					return strings.Contains(tracer.stderr.String(), " is held by nothing reachable") || time.Since(start) > 20*time.Second
				})
				time.Sleep(time.Duration(run) * 200 * time.Millisecond)
				tracer.signal(os.Interrupt)
				tracer.wantStatus(0)
				for _, form := range checkHolders(t, j, readReport(t, recording).Findings, strings.ToLower(device)+"-tensor") {
					named[form]++
				}
			}
		})
	}
	t.Logf("in %d runs, the true holders were named so often: %v", jobs*runsEach, named)
	for form := range trueHolders {
		if named[form] < jobs*runsEach/2 {
			t.Errorf("%s was named in only %d runs", form, named[form])
		}
	}
}

// Nothing leaks here, so only the lack of room can bring about the second search.
func TestCUDAHoldersWhenRoomGetsLow(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it would fill the GPU")
	}
	testenv.NeedRoot(t)
	setenv(t, append(testenv.SharedGPUs(t), "STANDIN_MB=1024")...)
	job := torchJob(testenv.TorchCUDA(t), "crowded.py").start(t, "1,6")
	job.awaitOutput("paused before 1")
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording)
	holds := func(path string, unseen bool) func() bool {
		return func() bool {
			time.Sleep(time.Second / 4)
			r := readReport(t, "--full", recording)
			return len(r.Processes) > 0 && r.main(t).Holders != nil && slices.ContainsFunc(r.main(t).Holders.Items, func(i item) bool {
				return i.Path == path && i.Layer == "cuda-tensor" && (i.Unseen == i.Bytes) == unseen
			})
		}
	}
	job.resume()
	tracer.await("a tensor from before the attach had an owner", holds("weight", true))
	job.resume()
	tracer.await("the large tensor had one", holds(`pool["kv"]`, false))
	wantSumOfRows(t, readReport(t, "--full", recording).main(t).Holders)

	var asked struct{ Holders inventory }
	check(t, json.Unmarshal([]byte(memphase(t, "holders", "--duration", "0", "--format", "json", job.pid()).wantStatus(0).stdout.String()), &asked))
	wantSumOfRows(t, &asked.Holders)
}

func TestHoldersOnOtherTorch(t *testing.T) {
	for _, release := range testenv.OtherTorchReleases() {
		t.Run(release, func(t *testing.T) {
			j := torchJob(testenv.OtherTorchCPU(t, release), "holders.py", "cpu", "10")
			tr := byRun(t, j)
			if named := checkHolders(t, j, tr.Findings, "cpu-tensor"); len(named) != len(trueHolders) {
				t.Errorf("only %v are named, in %+v", named, tr.Findings)
			}
		})
	}
}
