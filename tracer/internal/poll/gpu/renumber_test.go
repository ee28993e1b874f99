package gpu

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/nvml"
)

// machine returns GPUs that are named by their positions, and list a process with some bytes.
func machine(listed map[int]int64) (gpus []nvml.GPU) {
	for i := range 8 {
		gpus = append(gpus, nvml.GPU{UUID: fmt.Sprint("GPU-", i), Name: "A100"})
		if bytes, ok := listed[i]; ok {
			gpus[i].Processes = []nvml.Process{{PID: hostPID, Bytes: bytes}}
		}
	}
	return gpus
}

func userWith(visible string, traced map[int]int64) user {
	u := user{Process: newProcess(record.Process{PID: 1}), hostPID: hostPID, traced: traced}
	u.numberings.numbering = numbering{known: true, restricted: visible != "", visibleDevices: visible}
	return u
}

func located(u user, gpus []nvml.GPU) map[int]string {
	found := make(map[int]string)
	for _, on := range u.locate(gpus) {
		if on.device != record.NoDevice {
			found[on.device] = u.reading(on).Subject
		}
	}
	return found
}

func TestRenumberedGPUs(t *testing.T) {
	type (
		bytes = map[int]int64
		names = map[int]string
	)
	for _, test := range []struct {
		name, visible  string
		traced, listed bytes
		want           names
	}{
		{"a pod", "", bytes{0: 10, 1: 10}, bytes{1: 40, 2: 40}, names{0: "GPU-1", 1: "GPU-2"}},
		{"Slurm", "0,1,2", bytes{0: 10, 1: 10, 2: 10}, bytes{0: 40, 2: 40, 7: 40}, names{0: "GPU-0", 1: "GPU-2", 2: "GPU-7"}},
		{"reordered in a pod", "1,0", bytes{0: 10, 1: 10}, bytes{4: 40, 6: 40}, names{0: "GPU-6", 1: "GPU-4"}},
		{"rank 1 with a stray context", "", bytes{1: 900}, bytes{1: 30, 2: 930}, names{1: "GPU-2"}},
		{"rank 0 with a context on its peer", "", bytes{0: 10}, bytes{4: 40, 5: 40}, names{0: "GPU-4"}},
		{"either of two", "", bytes{1: 10}, bytes{4: 40, 5: 40}, names{1: ""}},
		{"no figures", "", bytes{0: 10, 1: 10}, bytes{2: nvml.Unknown, 3: nvml.Unknown}, names{0: "GPU-2", 1: "GPU-3"}},
		{"none hidden", "", bytes{1: 10}, bytes{1: 40, 2: 40}, names{1: "GPU-1"}},
		{"none hidden, and a pool asleep", "", bytes{1: 900}, bytes{1: 30, 2: 40}, names{1: "GPU-1"}},
		{"by UUID", "GPU-5,GPU-2", bytes{0: 10, 1: 10}, bytes{2: 40, 5: 40}, names{0: "GPU-5", 1: "GPU-2"}},
	} {
		if got := located(userWith(test.visible, test.traced), machine(test.listed)); !maps.Equal(got, test.want) {
			t.Errorf("%s: the GPUs are %v, want %v", test.name, got, test.want)
		}
	}
}

// At a failure, the process has allocated more than NVML's last answer has.
func TestRenumberingOutlastsAnAnswer(t *testing.T) {
	u, gpus := userWith("", map[int]int64{1: 900}), machine(map[int]int64{1: 30, 2: 930})
	// A new gap between NVML and the table has to be seen twice.
	recordAnswer(time.Now(), gpus, []user{u}, []user{u})
	recordAnswer(time.Now(), gpus, []user{u}, []user{u})
	u.traced = map[int]int64{1: 2000}
	if got := located(u, gpus)[1]; got != "GPU-2" {
		t.Errorf("the GPU is %q", got)
	}
}
