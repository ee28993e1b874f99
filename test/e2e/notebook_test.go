package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// A kernel is a real Jupyter kernel, behind testdata/kernel.py.
type kernel struct {
	*process
	// kernelPID is the kernel's own, and lines counts those that the script has written.
	kernelPID string
	lines     int
}

func startKernel(t *testing.T) *kernel {
	testenv.NeedRoot(t)
	// The path of a socket has to be short.
	folder, err := os.MkdirTemp("", "kernel") //nolint:usetesting // See above.
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(folder) })
	argv := torchJob(testenv.Jupyter(t), "kernel.py", folder).argv(t)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "IPYTHONDIR="+folder, "JUPYTER_RUNTIME_DIR="+folder)
	k := &kernel{process: start(t, cmd)}
	t.Cleanup(func() {
		_ = k.stdin.Close()
		k.wait()
	})
	k.kernelPID = k.nextLine()
	return k
}

func (k *kernel) nextLine() string {
	k.lines++
	k.await("it answered", func() bool { return strings.Count(k.stdout.String(), "\n") >= k.lines })
	return k.lastLine()
}

type cellReply struct {
	Number  int
	Failed  bool
	Printed string
}

func (k *kernel) send(code string, inHistory bool) (reply cellReply) {
	check(k.t, json.NewEncoder(k.stdin).Encode(map[string]any{"code": code, "store_history": inHistory}))
	check(k.t, json.Unmarshal([]byte(k.nextLine()), &reply))
	return reply
}

// run runs a cell that must not fail, and returns the name that the kernel has for it.
func (k *kernel) run(code string) string {
	k.t.Helper()
	reply := k.send(code, true)
	if reply.Failed {
		k.t.Fatalf("the cell has failed: %s", code)
	}
	return fmt.Sprintf("In[%d]", reply.Number)
}

func (k *kernel) attach() (tracer *process, recording string) {
	recording, ready := filepath.Join(k.t.TempDir(), "job.db"), filepath.Join(k.t.TempDir(), "ready")
	tracer = start(k.t, command(k.t, nil, "attach", "-o", recording, "--ready-file", ready, k.kernelPID))
	tracer.await("it was ready", func() bool { return exists(ready) })
	return tracer, recording
}

// tensorsByHolder has the holders of a mebibyte or more.
func tensorsByHolder(inv *inventory) map[string]int64 {
	sizes := make(map[string]int64)
	for i := 0; inv != nil && i < len(inv.Items); i++ {
		if item := inv.Items[i]; item.Layer == "cpu-tensor" && item.Bytes >= 1<<20 {
			sizes[item.Holder] = item.Bytes >> 20
		}
	}
	return sizes
}

func awaitHolders(tracer *process, recording string, want map[string]int64) {
	tracer.t.Helper()
	tracer.await(fmt.Sprint("the holders were ", want), func() bool {
		time.Sleep(time.Second / 4)
		r := readReport(tracer.t, recording)
		return len(r.Processes) > 0 && fmt.Sprint(tensorsByHolder(r.main(tracer.t).Holders)) == fmt.Sprint(want)
	})
}

const (
	// A mebibyte of float32 has 2**18 elements.
	notebookSetUp = `import threading, time, torch
from torch.multiprocessing.reductions import StorageWeakRef
alive = {}
def make(mebibytes):
    tensor = torch.ones(mebibytes, 2**18)
    alive[mebibytes] = StorageWeakRef(tensor.untyped_storage())
    time.sleep(0.2)
    return tensor
def poll():
    while True:
        time.sleep(0.01)
        len(alive)
threading.Thread(target=poll, daemon=True).start()`
	notebookFailure = `def fail():
    scratch = make(32)
    raise ValueError
fail()`
)

func TestNotebook(t *testing.T) {
	k := startKernel(t)
	k.run(notebookSetUp)
	k.run("early = make(4)")
	tracer, recording := k.attach()
	want := map[string]int64{"early": 4}
	awaitHolders(tracer, recording, want)

	named := k.run("# CANARY\nweights = make(8); note = 'CANARY'\nweights")
	k.send("assert make(1).numel()", false)
	shown, again := k.run("make(16)"), k.run("make(16)")
	failed := k.send(notebookFailure, true)
	output := func(cell string) string { return strings.Replace(cell, "In", "Out", 1) }
	want["weights"], want[output(shown)], want[output(again)], want["scratch (a local of fail, in the last traceback)"] = 8, 16, 16, 32
	awaitHolders(tracer, recording, want)
	tracer.signal(os.Interrupt)
	tracer.wantStatus(0)

	r := readReport(t, recording)
	p := r.main(t)
	if p.Steps != 4 || p.StepSource != "the notebook's cells" || len(r.problems()) > 0 {
		t.Errorf("%d steps from %s, with the problems %+v", p.Steps, p.StepSource, r.problems())
	}
	p.wantPhases(t, named, shown, again, fmt.Sprintf("In[%d]", failed.Number))
	text := &memphase(t, "report", recording).wantStatus(0).stdout
	wantText(t, text, "NOTEBOOK", "4 cells of a notebook, In[3] to In[6]", `weights = make(8); note = "..."`, "HELD, after In[6], by")
	if data, err := os.ReadFile(recording); err != nil || bytes.Contains(data, []byte("CANARY")) {
		t.Errorf("a literal or a comment was recorded, or %v", err)
	}

	var asked struct{ Holders *inventory }
	check(t, json.Unmarshal([]byte(memphase(t, "holders", "--duration", "0", "--format", "json", k.kernelPID).wantStatus(0).stdout.String()), &asked))
	if got := tensorsByHolder(asked.Holders); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("on request the holders are %v, want %v", got, want)
	}

	// The summary has the advice, and to follow it frees the tensors.
	for _, item := range asked.Holders.Items {
		for _, command := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(item.Advice, -1) {
			wantText(t, &tracer.stderr, item.Holder, strings.Fields(command[1])[0])
			k.send(command[1], true)
		}
	}
	if left := k.send("print(sorted(size for size, storage in alive.items() if not storage.expired()))", true).Printed; left != "[4, 8]\n" {
		t.Errorf("the tensors of these sizes are left: %s", left)
	}
}
