//go:build long

package identity

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// launch runs a script in a network namespace that has only loopback, for Ray
// and torchrun listen on every interface. Python is its $0.
func launch(t *testing.T, torch testenv.Torch, script string) *bufio.Reader {
	testenv.NeedRoot(t)
	cmd := exec.Command(testenv.Program(t, "sh"), "-c", testenv.Program(t, "ip")+" link set lo up\n"+script, torch.Python)
	cmd.Env = append(torch.Env, "PATH="+os.Getenv("PATH"), "SLURM_JOB_ID=47", "SLURM_STEP_ID=3", "SLURM_STEP_NUM_TASKS=2")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	cmd.Stderr = os.Stderr
	check(t, cmd.Start())
	t.Cleanup(func() {
		check(t, in.Close())
		check(t, cmd.Wait())
	})
	return bufio.NewReader(out)
}

func TestTorchrunOnTwoNodes(t *testing.T) {
	out := launch(t, testenv.Frameworks(t), `exec 3<&0
		for node in 0 1; do
			SLURM_PROCID=$node "$0" -m torch.distributed.run --nnodes=2 --node-rank=$node --nproc-per-node=2 \
				--master-addr=127.0.0.1 --master-port=29500 testdata/launched.py <&3 &
		done
		wait`)
	for range 4 {
		var rank, pid, child int
		_, err := fmt.Fscanln(out, &rank, &pid, &child)
		check(t, err)
		for _, p := range []*Process{look(pid), look(child)} {
			wantRank(t, p, rank, p.pid == child)
			if p.Job != "slurm/47/3/torchrun/127.0.0.1:29500" || p.JobName != "launched.py" || p.WorldSize != 4 {
				t.Errorf("rank %d is %+v", rank, p.Description)
			}
		}
	}
}

func TestRayUnderSlurm(t *testing.T) {
	// The path of t.TempDir is too long for Ray's sockets.
	dir, err := os.MkdirTemp("", "ray")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	out := launch(t, testenv.Ray(t), `SLURM_PROCID=1 "$0" testdata/launched.py `+dir)

	var session, id string
	var driver int
	var actors [2]int
	_, err = fmt.Fscanln(out, &session, &id, &driver, &actors[0], &actors[1])
	check(t, err)
	job := strings.Join([]string{"ray", session, id}, "/")
	if p := look(driver); p.Job != job {
		t.Errorf("the driver is %+v, want the job %s", p.Description, job)
	}
	for rank, pid := range actors {
		p := look(pid)
		wantRank(t, p, rank, false)
		if p.Job != job || p.Allocation != "slurm/47" || p.Name != "ray::Policy" || p.Role != "Policy" {
			t.Errorf("actor %d is %+v, want the job %s", rank, p.Description, job)
		}
	}
}
