package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

type sharedFile struct {
	Name       string
	Bytes      int64
	Creator    int
	Site       frame
	MappedBy   []int `json:"mapped_by"`
	HeldBy     []int `json:"held_by"`
	Unlink     *unlink
	Failed     *unlink `json:"last_failed_unlink"`
	Gone       bool
	LeftBehind bool `json:"left_behind"`
}

type unlink struct {
	PID, Errno int
	Program    string
	Outside    bool
}

func TestSharedMemory(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.TorchCPU(t), "share.py").with("PAUSES=6", "STEP_SECONDS=0.15")
	recording := filepath.Join(t.TempDir(), "job.db")
	p := start(t, command(t, job.Env, append([]string{"run", "-o", recording}, job.argv(t)...)...))
	p.awaitOutput("paused")
	var names []string
	check(t, json.NewDecoder(strings.NewReader(p.stdout.String())).Decode(&names))
	t.Cleanup(func() { check(t, os.Remove("/dev/shm"+names[1])) })
	outsider := start(t, exec.Command("rm", "/dev/shm"+names[0])).wantStatus(0).cmd.Process.Pid
	p.resume()
	tr := conclude(t, p, p, recording)
	pid := tr.main(t).PID

	// The job gives each file a size of its own, in MiB.
	file := func(size int64, comment string) sharedFile {
		t.Helper()
		i := slices.IndexFunc(tr.SharedMemory, func(f sharedFile) bool { return f.Bytes>>20 == size })
		if i < 0 {
			t.Fatalf("no file of %d MiB in %+v", size, tr.SharedMemory)
		}
		f := tr.SharedMemory[i]
		if f.Site.Line != job.line(t, comment) || f.LeftBehind != (size == 7) || f.Gone == f.LeftBehind {
			t.Errorf("the file of line %d is %+v", job.line(t, comment), f)
		}
		return f
	}
	for _, f := range []sharedFile{file(1, "torch"), file(2, "torch")} {
		if f.Creator == pid || !slices.Contains(f.MappedBy, f.Creator) || !slices.Contains(f.MappedBy, pid) || f.Unlink == nil || f.Unlink.Outside {
			t.Errorf("a worker's tensor is %+v", f)
		}
	}
	for _, f := range []sharedFile{file(3, "block"), file(5, "mkstemp")} {
		if f.Creator != pid || f.Unlink == nil || f.Unlink.PID != pid || !slices.Contains(f.MappedBy, pid) {
			t.Errorf("the job's own file is %+v", f)
		}
	}
	if f := file(4, "memfd"); !slices.Equal(f.HeldBy, []int{pid}) || len(f.MappedBy) > 0 {
		t.Errorf("the memfd is %+v", f)
	}
	victim := file(6, "named")
	if u := victim.Unlink; u == nil || *u != (unlink{PID: outsider, Program: "rm", Outside: true}) {
		t.Errorf("rm was pid %d, and the unlink is %+v", outsider, u)
	}
	if u := victim.Failed; u == nil || u.PID != pid || u.Errno != int(syscall.ENOENT) {
		t.Errorf("the job's own unlink is %+v", u)
	}
	file(7, "named")
	wantText(t, &p.stderr, "7.00 MiB in 1 file was left behind", "from outside the job")

	// Each counts once, whoever maps it.
	var live int64
	for _, process := range tr.Processes {
		live += process.layer("shm").Live
	}
	if live>>20 != 1+2+3+4+5+6+7 {
		t.Errorf("the processes hold %d bytes between them", live)
	}
}
