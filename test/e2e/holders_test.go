package e2e_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// trueHolders are those of holders.py, by the comment on the line that leaks.
var trueHolders = map[string]string{
	"global":    `^kept\[\*\] \(list of [\d,]+(, (about )?\+1 a step)?\)$`,
	"attribute": `^trainer\.logger\.rows\[\*\]\["logprobs"\] \(list of [\d,]+(, (about )?\+1 a step)?\)$`,
	"closure":   `^record\.<closure>\.seen\[\*\] \(list of [\d,]+(, (about )?\+1 a step)?\)$`,
	"local":     `^history\[\*\] \(list of [\d,]+(, (about )?\+1 a step)?; a local of main\)$`,
	"cycle":     `^nothing reachable: a cycle Batch -> dict -> Batch, waiting for the collector$`,
	"graph":     `^the autograd graph behind meter\.total_loss$`,
	"gradients": `^the \.grad of [\d,]+ parameters under heads$`,
}

// checkHolders fails on any wrong holder, and returns the forms whose true one is named.
func checkHolders(t *testing.T, j job, findings []finding, layer string) (named []string) {
	t.Helper()
	for form, want := range trueHolders {
		line := j.line(t, form)
		for _, f := range findings {
			if !slices.ContainsFunc(append([]finding{f}, f.Also...), func(f finding) bool { return f.Layer == layer && f.Site.Line == line }) {
				continue
			}
			if regexp.MustCompile(want).MatchString(f.Holder) {
				named = append(named, form)
			} else if !strings.HasPrefix(f.Holder, "unknown: ") {
				t.Errorf("%s is held by %q", form, f.Holder)
			}
		}
	}
	slices.Sort(named)
	return named
}

func TestHolders(t *testing.T) {
	for _, device := range []string{"cpu", "CUDA"} {
		if leftForLong(device, "cpu") {
			continue
		}
		t.Run(device, func(t *testing.T) {
			j := torchJob(torchFor(t, device), "holders.py", strings.ToLower(device), "10")
			tr := byRun(t, j)
			if named := checkHolders(t, j, tr.Findings, strings.ToLower(device)+"-tensor"); len(named) != len(trueHolders) {
				t.Errorf("only %v are named, in %+v", named, tr.Findings)
			}
			wantText(t, &tr.memphase.stderr, "is held by the autograd graph behind meter.total_loss")
			wantText(t, &memphase(t, "report", tr.recording).wantStatus(0).stdout, "held   by kept[*] (list of", "+1 a step", "clear kept once", "HELD, in step")
			if device == "CUDA" {
				wantSumOfRows(t, tr.main(t).Holders)
			}
			// The digest and the whole analysis agree.
			for i, f := range readReport(t, "--full", tr.recording).Findings {
				if f.Holder != tr.Findings[i].Holder {
					t.Errorf("the holder is %q, and was %q", f.Holder, tr.Findings[i].Holder)
				}
			}
		})
	}
}

// wantSumOfRows fails unless the rows of the only GPU add up to its total.
func wantSumOfRows(t *testing.T, inv *inventory) {
	t.Helper()
	var sum int64
	for _, i := range inv.Items {
		if i.Layer == "cuda-tensor" {
			sum += i.Bytes
		}
	}
	if len(inv.Allocated) != 1 || inv.Allocated[0].Bytes != sum || sum == 0 {
		t.Errorf("the rows add up to %d, in %+v", sum, inv)
	}
}

func torchFor(t *testing.T, device string) testenv.Torch {
	if device == "cpu" {
		return testenv.TorchCPU(t)
	}
	return testenv.TorchCUDA(t)
}

func TestNoHolders(t *testing.T) {
	j := plainJob(t, "holders.py", "plain", "1.5")
	tr := byRun(t, j, "--no-holders")
	if len(tr.Findings) == 0 || slices.ContainsFunc(tr.Findings, func(f finding) bool { return f.Holder != "" }) || tr.main(t).Holders != nil {
		t.Errorf("findings are %+v, and holders %+v", tr.Findings, tr.main(t).Holders)
	}
}

type inventory struct {
	Objects   int
	Items     []item
	Allocated []struct{ Bytes int64 }
}

type item struct {
	Holder, Path, Layer, Role string
	Advice                    string
	Bytes, Blocks             int64
	Growth                    int64 `json:"growth_bytes"`
	Unseen                    int64 `json:"unseen_bytes"`
}

func TestHoldersOnEachPython(t *testing.T) {
	for _, version := range testenv.PythonVersions() {
		if leftForLong(version, "3.11", "3.12", "3.13", "3.14") {
			continue
		}
		t.Run(version, func(t *testing.T) {
			testenv.NeedRoot(t)
			j := torchJob(testenv.Torch{Python: testenv.Python(t, version)}, "holders.py", "plain", "180")
			job := j.start(t, "")
			job.awaitOutput("running")
			recording := filepath.Join(t.TempDir(), "job.db")
			tracer := attach(t, job, recording)
			tracer.await("five holders were named", func() bool { return strings.Count(tracer.stderr.String(), " is held by ") >= 5 })
			tracer.signal(os.Interrupt)
			tracer.wantStatus(0)
			if named := checkHolders(t, j, readReport(t, recording).Findings, "heap"); len(named) != 5 {
				t.Errorf("only %v are named", named)
			}
		})
	}
}

func TestHolderOfSmallObjects(t *testing.T) {
	testenv.NeedRoot(t)
	job := plainJob(t, "metrics.py", "300").start(t, "2")
	job.awaitOutput("paused")
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording)
	job.resume()
	want := regexp.MustCompile(`^monitor\.history \(list of [\d,]+.*; mostly dict and float\)$`)
	tracer.await("the container was named", func() bool {
		time.Sleep(time.Second / 2)
		return slices.ContainsFunc(readReport(t, recording).Findings, func(f finding) bool { return f.Layer == "python" && want.MatchString(f.Holder) })
	})
	tracer.signal(os.Interrupt)
	tracer.wantStatus(0)
	if data, err := os.ReadFile(recording); err != nil || bytes.Contains(data, []byte("sk-not")) || bytes.Contains(data, []byte("api-token")) {
		t.Errorf("a value or its key was recorded, or %v", err)
	}

	// On request, with no probes. The dataset does not grow.
	var asked struct{ Holders inventory }
	check(t, json.Unmarshal([]byte(memphase(t, "holders", "--duration", "1s", "--format", "json", job.pid()).wantStatus(0).stdout.String()), &asked))
	if items := asked.Holders.Items; len(items) != 1 || items[0].Path != "monitor.history" || items[0].Blocks < 4000 || items[0].Growth <= 0 {
		t.Errorf("on request: %+v", items)
	}
	wantText(t, &memphase(t, "holders", "--duration", "0", job.pid()).wantStatus(0).stdout, "objects read in", "No tensor or array")
}

func TestHoldersCommandRefuses(t *testing.T) {
	testenv.NeedRoot(t)
	wantOneLine(t, memphase(t, "holders"), 2, "needs one PID")
	wantOneLine(t, memphase(t, "holders", "train.py"), 2, "not a PID")
	wantOneLine(t, memphase(t, "holders", "--format", "xml", "7"), 2, "choose text or json")
	wantOneLine(t, memphase(t, "holders", start(t, exec.Command("cat")).pid()), 1, "does not run Python")
	threaded := start(t, exec.Command(testenv.Python(t, "3.14t"), "-c", "print('up', flush=True); input()"))
	threaded.awaitOutput("up")
	wantOneLine(t, memphase(t, "holders", threaded.pid()), 1, "free-threaded")
}
