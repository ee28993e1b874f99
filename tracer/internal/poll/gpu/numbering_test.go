package gpu

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func TestHungProcessHoldsUpNoOtherNumbering(t *testing.T) {
	const hung, sound = 1, 2
	var users []user
	for _, pid := range []int{hung, sound} {
		users = append(users, user{Process: newProcess(record.Process{PID: pid})})
	}
	var hungReads atomic.Int32
	read := func(pid int) numbering {
		if pid == hung {
			hungReads.Add(1)
			<-t.Context().Done()
		}
		return numbering{known: true}
	}
	var mu sync.Mutex
	for round, known := 0, false; round < 3 || !known || hungReads.Load() == 0; round++ {
		users[0].activity.contexts = round
		refreshNumberings(&mu, users, read)
		mu.Lock()
		known = users[1].numberings.known
		mu.Unlock()
	}
	if n := hungReads.Load(); n != 1 || users[0].numberings.known {
		t.Errorf("the hung process was read %d times, and has %+v", n, users[0].numberings)
	}
}

func TestCUDASettingsAreLive(t *testing.T) {
	pid, set := testenv.StartEnvSetter(t)
	if visible, _ := cudaSettings(pid); visible != nil {
		t.Errorf("CUDA_VISIBLE_DEVICES is %q, want none", *visible)
	}
	set("CUDA_VISIBLE_DEVICES", "2,3")
	set("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
	if visible, order := cudaSettings(pid); visible == nil || *visible != "2,3" || order != "PCI_BUS_ID" {
		t.Errorf("the settings are %v and %q", visible, order)
	}
}
