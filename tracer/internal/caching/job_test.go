package caching

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %q", err, want)
	}
}

func wantEqual[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("%s (-want +got):\n%s", what, cmp.Diff(want, got))
	}
}

// A job is testdata/job.py, on two GPUs.
type job struct {
	t       testing.TB
	orders  io.Writer
	answers *json.Decoder
	memory  *objects.Memory
}

// An account is PyTorch's own view of its allocator.
type account struct {
	Symbol   uint64
	Stats    []map[string]int64
	Kept     []uint64
	Segments []struct {
		Device          int
		Address, Stream uint64
		Size            int64     `json:"total_size"`
		Pool            [2]uint64 `json:"segment_pool_id"`
		Type            string    `json:"segment_type"`
		Expandable      bool      `json:"is_expandable"`
		Blocks          []struct {
			Size      int64
			Requested int64 `json:"requested_size"`
			State     string
		}
	}
}

// startJob returns a job that has set up CUDA, and the address of its [Symbol].
func startJob(t testing.TB, torch testenv.Torch, expandable bool) (*job, uint64) {
	cmd := exec.Command(torch.Python, "testdata/job.py", Symbol)
	cmd.Env, cmd.Stderr = slices.Concat(os.Environ(), torch.Env, []string{"STANDIN_GPUS=2"}), os.Stderr
	if expandable {
		cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
	}
	orders, err := cmd.StdinPipe()
	check(t, err)
	answers, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })

	j := &job{t: t, orders: orders, answers: json.NewDecoder(answers)}
	j.memory, err = objects.OpenMemory(t.Context(), cmd.Process.Pid, CacheSize)
	check(t, err)
	t.Cleanup(j.memory.Close)
	return j, j.do("nothing").Symbol
}

func (j *job) do(order string) (a account) {
	_, err := fmt.Fprintln(j.orders, order)
	check(j.t, err)
	check(j.t, j.answers.Decode(&a))
	check(j.t, j.memory.Remap())
	return a
}

func (j *job) find(symbol uint64) *Allocator {
	layout, err := Find(j.memory, symbol)
	check(j.t, err)
	return New(j.memory, layout)
}

func (a *account) counters(device int) Counters {
	stat := func(name string) Stat {
		of := func(field string) int64 { return a.Stats[device][name+".all."+field] }
		return Stat{of("current"), of("peak"), of("allocated"), of("freed")}
	}
	return Counters{
		Allocations: stat("allocation"), Segments: stat("segment"), ActiveBlocks: stat("active"),
		Allocated: stat("allocated_bytes"), Reserved: stat("reserved_bytes"), Active: stat("active_bytes"),
		Requested: stat("requested_bytes"), InactiveSplit: stat("inactive_split_bytes"),
	}
}

func (a *account) blocks(device int) []Block {
	states := map[string]State{"inactive": Free, "active_allocated": Allocated, "active_pending_free": Waiting}
	blocks := []Block{}
	for _, s := range a.Segments {
		address := s.Address
		for i, b := range s.Blocks {
			block := Block{Address: address, Size: b.Size, Stream: s.Stream, State: states[b.State], First: i == 0, Private: s.Pool != [2]uint64{}}
			if block.State == Allocated {
				block.Requested = b.Requested
			}
			if address = block.End(); s.Device == device {
				blocks = append(blocks, block)
			}
		}
	}
	slices.SortFunc(blocks, byAddress)
	return blocks
}

func (a *account) segments(device int) []record.Segment {
	states := map[string]record.BlockState{"inactive": record.BlockFree, "active_allocated": record.BlockAllocated, "active_pending_free": record.BlockWaiting}
	segments := []record.Segment{}
	for _, s := range a.Segments {
		segment := record.Segment{Address: s.Address, Size: s.Size, Stream: s.Stream, Pool: s.Pool, Small: s.Type == "small", Expandable: s.Expandable}
		address := s.Address
		for _, b := range s.Blocks {
			block := record.Block{Address: address, Size: b.Size, State: states[b.State]}
			if block.State == record.BlockAllocated {
				block.Requested = b.Requested
			}
			segment.Blocks, address = append(segment.Blocks, block), address+uint64(b.Size)
		}
		if s.Device == device {
			segments = append(segments, segment)
		}
	}
	slices.SortFunc(segments, func(a, b record.Segment) int { return int(a.Address - b.Address) })
	return segments
}
