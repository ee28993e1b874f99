package gpu

import (
	"os/exec"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/nvml"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func newProcess(p record.Process) *Process {
	return &Process{Process: &tracee.Process{Process: p}, Table: alloctable.New(p.PID)}
}

// hostPID is above any PID that Linux gives.
const hostPID = 1 << 23

// startWith returns the PID of a process that has only the given environment.
func startWith(t *testing.T, environment []string) int {
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "cat"))
	cmd.Env = append([]string{"LANG=C"}, environment...)
	in, out := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // It is killed.
	// The environment cannot be read until exec is through.
	must(in.Write([]byte{0}))(t)
	must(out.Read([]byte{0}))(t)
	return cmd.Process.Pid
}

func TestGPUReadings(t *testing.T) {
	const (
		// ownPID stands for the PID in the tracer's namespace.
		ownPID, stranger = -1, hostPID + 1
		unknown, none    = record.Unknown, record.NoDevice
		unlisted         = "NVML does not list the process"
		unplaced         = "it is not known which of NVML's GPUs this is"
	)
	type (
		listings = []nvml.Process
		traced   = map[int]int64
		row      struct {
			device        int
			uuid          string
			total, traced int64
			note          string
		}
	)
	on := func(pid int, bytes int64) listings { return listings{{PID: pid, Bytes: bytes}} }

	for _, test := range []struct {
		name, visible string
		a, b          listings
		// unlike makes the GPUs two models, whose order in CUDA is not known.
		unlike bool
		traced traced
		want   []row
	}{
		{name: "host PID", b: on(hostPID, 500), traced: traced{0: 100}, want: []row{{0, "GPU-b", 500, 100, ""}}},
		{name: "namespace PID", a: on(ownPID, 500), traced: traced{0: 100}, want: []row{{0, "GPU-a", 500, 100, ""}}},
		{
			name: "the host PID wins on a GPU", a: append(on(ownPID, 7), on(hostPID, 500)...), traced: traced{0: 100},
			want: []row{{0, "GPU-a", 500, 100, ""}},
		},
		{name: "only a context", a: on(hostPID, 500), want: []row{{none, "GPU-a", 500, 0, ""}}},
		{name: "one GPU holds what has no device", a: on(hostPID, 500), traced: traced{0: 100, none: 20}, want: []row{{0, "GPU-a", 500, 120, ""}}},
		{
			name: "two GPUs", a: on(hostPID, 500), b: on(hostPID, 600), traced: traced{0: 100, 1: 200},
			want: []row{{0, "GPU-a", 500, 100, ""}, {1, "GPU-b", 600, 200, ""}},
		},
		{
			name: "reordered", visible: "1,GPU-a", a: on(hostPID, 500), b: on(hostPID, 600), traced: traced{0: 100, 1: 200},
			want: []row{{0, "GPU-b", 600, 100, ""}, {1, "GPU-a", 500, 200, ""}},
		},
		{
			name: "a context on a second GPU", a: on(hostPID, 500), b: on(hostPID, 600), traced: traced{1: 200},
			want: []row{{1, "GPU-b", 600, 200, ""}, {none, "GPU-a", 500, 0, ""}},
		},
		{
			name: "order unknown", unlike: true, a: on(hostPID, 500), b: on(hostPID, 600), traced: traced{0: 100},
			want: []row{{0, "", unknown, 100, unplaced}, {none, "GPU-a", 500, unknown, ""}, {none, "GPU-b", 600, unknown, ""}},
		},
		{name: "unlisted", visible: "1", b: on(stranger, 500), traced: traced{0: 100}, want: []row{{0, "GPU-b", unknown, 100, unlisted}}},
		{name: "unlisted, beyond the visible", visible: "1", traced: traced{1: 100}, want: []row{{1, "", unknown, 100, unplaced}}},
		{name: "on no GPU", a: on(stranger, 500)},
		{
			name: "no figure", a: on(hostPID, nvml.Unknown), traced: traced{0: 100},
			want: []row{{0, "GPU-a", unknown, 100, "NVML has no figure for the process"}},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			var environment []string
			if test.visible != "" {
				environment = []string{"CUDA_VISIBLE_DEVICES=" + test.visible}
			}
			u := user{Process: newProcess(record.Process{PID: startWith(t, environment)}), hostPID: hostPID, traced: test.traced}
			u.numberings.numbering = readNumbering(u.PID)
			gpus := []nvml.GPU{{UUID: "GPU-a", Name: "A100", Processes: test.a}, {UUID: "GPU-b", Name: "A100", Processes: test.b}}
			if test.unlike {
				gpus[1].Name = "H100"
			}
			for _, gpu := range gpus {
				for i := range gpu.Processes {
					if gpu.Processes[i].PID == ownPID {
						gpu.Processes[i].PID = u.PID
					}
				}
			}

			var got []row
			for _, on := range u.locate(gpus) {
				r := u.reading(on)
				got = append(got, row{r.Device, r.Subject, r.Total, r.Lines[record.Traced], r.Note})
			}
			if !reflect.DeepEqual(got, test.want) {
				t.Errorf("the readings are %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestDeviceReadingNamesEveryProcess(t *testing.T) {
	gpu := &nvml.GPU{UUID: "GPU-a", Used: 900, Processes: []nvml.Process{{PID: hostPID, Bytes: 500}, {PID: hostPID + 1, Bytes: 400}}}
	users := []user{
		{Process: newProcess(record.Process{PID: 7, Name: "train"}), hostPID: hostPID},
		{Process: newProcess(record.Process{PID: 8, Name: "idle"})},
	}
	want := record.Amounts{record.ProcessLine(7, "train"): 500, record.ProcessLine(hostPID+1, "untraced"): 400}
	if got := deviceReading(gpu, users); got.Total != gpu.Used || !reflect.DeepEqual(got.Lines, want) {
		t.Errorf("the reading is %+v, want the lines %v", got, want)
	}
}

func TestWhoWantsNVML(t *testing.T) {
	loaded, withContext := activity{loaded: true}, activity{loaded: true, contexts: 1}
	for _, c := range []struct {
		why, name         string
		answered          activity
		listed, cannotUse bool
		activity          activity
		bytes             int64
		want              bool
	}{
		{why: "it is new", activity: loaded, want: true},
		{why: "it is idle", answered: loaded, activity: loaded},
		{why: "it has a new context", answered: loaded, activity: withContext, want: true},
		{why: "NVML lists it", answered: loaded, listed: true, activity: loaded, want: true},
		{why: "it has memory that NVML does not list", answered: loaded, activity: loaded, bytes: 1, want: true},
		{why: "it is a fork that cannot use CUDA", cannotUse: true, activity: loaded},
		{why: "it may be resetting a GPU", name: "nvidia-smi", activity: loaded},
	} {
		p := newProcess(record.Process{Name: c.name})
		p.answered, p.listed, p.CannotUseGPU = c.answered, c.listed, c.cannotUse
		u := user{Process: p, activity: c.activity, traced: map[int]int64{0: c.bytes}}
		if got := u.holdsGPU() || u.mayHoldGPU(); got != c.want {
			t.Errorf("%s: wanted is %t", c.why, got)
		}
	}
}

// NVML's last answer is from before the failing process allocated more, and before another process ended.
func TestApportionBringsAnAnswerUpToDate(t *testing.T) {
	const ended, stranger = hostPID + 1, hostPID + 2
	onDevice := func(pid int, bytes int64) user {
		return user{Process: newProcess(record.Process{ID: record.ProcessID(pid), PID: pid, Name: "train"}), traced: map[int]int64{0: bytes}}
	}
	gpus := []nvml.GPU{{UUID: "GPU-a", Total: 1000, Used: 600, Processes: []nvml.Process{{PID: hostPID, Bytes: 300}, {PID: ended, Bytes: 200}, {PID: stranger, Bytes: 100}}}}
	then := []user{onDevice(hostPID, 250), onDevice(ended, 150)}
	// A new gap between NVML and the table has to be seen twice.
	recordAnswer(time.Now(), gpus, then, then)
	recordAnswer(time.Now(), gpus, then, then)
	var r Poller
	r.remember(gpus, then)

	now := then[0]
	now.traced = map[int]int64{0: 650}
	var s record.PressureEvent
	tenants := r.apportion(&s, &gpus[0], []user{now})
	want := record.Amounts{record.ProcessLine(hostPID, "train"): 700, record.ProcessLine(stranger, untraced): 100}
	if s.Used != 800 || s.Limit != 1000 || !reflect.DeepEqual(s.Users, want) || !slices.Equal(tenants, []Tenant{{hostPID, 0}}) {
		t.Errorf("the GPU has %+v, and the tenants %v", s, tenants)
	}
}
