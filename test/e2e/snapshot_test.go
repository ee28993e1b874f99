package e2e_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

// A torchSegment is as in torch.cuda.memory_snapshot.
type torchSegment struct {
	Device          int
	Address, Stream uint64
	Size            int64     `json:"total_size"`
	Allocated       int64     `json:"allocated_size"`
	Active          int64     `json:"active_size"`
	Type            string    `json:"segment_type"`
	Pool            [2]uint64 `json:"segment_pool_id"`
	Expandable      bool      `json:"is_expandable"`
	Blocks          []torchBlock
}

type torchBlock struct {
	Address   uint64
	Size      int64
	Requested int64 `json:"requested_size"`
	State     string
}

// A tensorFacts has the fields that blocks and groups of tensors share.
type tensorFacts struct {
	Path, Role, DType, Module string
	SavedBy                   string `json:"saved_by"`
	Shape                     []int64
}

// An allocatorAccount is what snapshot.py says of itself.
type allocatorAccount struct {
	Segments                  []torchSegment
	Expected                  map[string]tensorFacts
	Allocated, Reserved, Peak int64
	// Fork is the PID of a copy.
	Fork int
}

type snapshot struct {
	Schema, PID int
	Notes       []string
	GPUs        []struct {
		Device    int
		Exact     bool
		Allocated int64 `json:"allocated_bytes"`
		Reserved  int64 `json:"reserved_bytes"`
		Peak      int64 `json:"peak_allocated_bytes"`
		Segments  []struct {
			Address, Stream, Type string
			Bytes                 int64
			Pool                  [2]uint64
			Expandable            bool
			Blocks                []snapshotBlock
		}
	}
}

type snapshotBlock struct {
	Address, State string
	Bytes          int64
	Requested      int64 `json:"requested_bytes"`
	tensorFacts
}

func parseSnapshot(t *testing.T, p *process) (s snapshot) {
	t.Helper()
	check(t, json.Unmarshal([]byte(p.wantStatus(0).stdout.String()), &s))
	if s.Schema != 1 || len(s.Notes) > 0 || len(s.GPUs) == 0 {
		t.Fatalf("the schema is %d, the notes %q, and there are %d GPUs", s.Schema, s.Notes, len(s.GPUs))
	}
	return s
}

func (s *snapshot) blocks() map[string]snapshotBlock {
	blocks := make(map[string]snapshotBlock)
	for _, gpu := range s.GPUs {
		for _, segment := range gpu.Segments {
			for _, b := range segment.Blocks {
				blocks[b.Address] = b
			}
		}
	}
	return blocks
}

func (s *snapshot) asTorch(t *testing.T) (segments []torchSegment) {
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 0, 64)
		check(t, err)
		return n
	}
	states := map[string]string{"allocated": "active_allocated", "waiting": "active_pending_free", "free": "inactive"}
	for _, gpu := range s.GPUs {
		for _, in := range gpu.Segments {
			out := torchSegment{
				Device: gpu.Device, Address: number(in.Address), Stream: number(in.Stream), Size: in.Bytes, Type: in.Type, Pool: in.Pool, Expandable: in.Expandable,
			}
			for _, b := range in.Blocks {
				out.Blocks = append(out.Blocks, torchBlock{number(b.Address), b.Bytes, b.Requested, states[b.State]})
				if b.State == "allocated" {
					out.Allocated += b.Bytes
				}
				if b.State != "free" {
					out.Active += b.Bytes
				}
			}
			segments = append(segments, out)
		}
	}
	return segments
}

func wantSegments(t *testing.T, what string, want, got []torchSegment) {
	t.Helper()
	for _, list := range [][]torchSegment{want, got} {
		slices.SortFunc(list, func(a, b torchSegment) int { return cmp.Compare(a.Address, b.Address) })
	}
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-PyTorch +memphase):\n%.4000s", what, diff)
	}
}

// A userJob is snapshot.py, run by a user with no privileges, who also runs memphase.
type userJob struct {
	*process
	allocatorAccount
	torch     testenv.Torch
	user      *sudotest.User
	installed string
}

func startUserJob(t *testing.T, torch testenv.Torch, env ...string) *userJob {
	j := &userJob{torch: torch, user: sudotest.New(t, sudotest.NoRights)}
	j.installed = j.user.Install(binary)
	script := j.user.Install(torchJob(torch, "snapshot.py").path(t))
	j.user.Expose(testenv.Cache(t))
	j.user.Env = slices.Concat(j.user.Env, torch.Env, env, []string{"STANDIN_GPUS=2"})
	j.process = start(t, j.user.Command(torch.Python, "-B", script, "1500"))
	j.awaitOutput("\nready\n")
	check(t, json.NewDecoder(strings.NewReader(j.stdout.String())).Decode(&j.allocatorAccount))
	return j
}

func (j *userJob) memphase(args ...string) *process {
	return start(j.t, j.user.Command(j.installed, append(args, j.pid())...))
}

func TestSnapshot(t *testing.T) {
	j := startUserJob(t, testenv.TorchCUDA(t))
	checkStillSnapshot(t, j)
	checkPickle(t, j)
	wantText(t, &j.memphase("snapshot").wantStatus(0).stdout,
		"GPU 0 at", "9        parameters", "the .grad of 9 parameters under model", "freed, but waiting for another stream", "large blocks, stream 0x",
		"[256, 1024] float32     model.layers[*].down.weight\n", "[8, 96, 1024] float32   saved in model.layers[*] for GeluBackward0, behind loss")
	wantText(t, &memphase(t, "snapshot", fmt.Sprint(j.Fork)).wantStatus(0).stdout, "a fork has of the allocator of pid "+j.pid())
	checkHoldersOfUser(t, j)
	checkBusySnapshot(t, j)
}

func checkStillSnapshot(t *testing.T, j *userJob) {
	s := parseSnapshot(t, j.memphase("snapshot", "--format", "json"))
	wantSegments(t, "JSON", j.Segments, s.asTorch(t))
	if gpu := s.GPUs[0]; !gpu.Exact || gpu.Allocated != j.Allocated || gpu.Reserved != j.Reserved || gpu.Peak != j.Peak {
		t.Errorf("exact is %t, with %d allocated, %d reserved and a peak of %d; PyTorch has %d, %d and %d",
			gpu.Exact, gpu.Allocated, gpu.Reserved, gpu.Peak, j.Allocated, j.Reserved, j.Peak)
	}
	blocks := s.blocks()
	for address, want := range j.Expected {
		if diff := gocmp.Diff(want, blocks[address].tensorFacts); diff != "" {
			t.Errorf("the block at %s (-want +got):\n%s", address, diff)
		}
	}
	// Each of the three layers saves the input of its GELU, and the input of the linear layer after that.
	for _, want := range []tensorFacts{
		{Path: "loss", Role: "activation", DType: "float32", Module: "model.layers[*]", SavedBy: "GeluBackward0", Shape: []int64{8, 96, 1024}},
		{Path: "loss", Role: "activation", DType: "float32", Module: "model.layers[*].down", SavedBy: "MmBackward0", Shape: []int64{768, 1024}},
	} {
		found := 0
		for _, b := range blocks {
			if gocmp.Equal(want, b.tensorFacts) {
				found++
			}
		}
		if found != 3 {
			t.Errorf("%d blocks are %+v", found, want)
		}
	}
}

func checkPickle(t *testing.T, j *userJob) {
	j.memphase("snapshot", "-o", "job.pickle").wantStatus(0)
	read := func(args ...string) *process { return start(t, j.user.Command(j.torch.Python, args...)).wantStatus(0) }
	var loaded struct {
		Segments []torchSegment
		Traces   [][]any `json:"device_traces"`
	}
	asJSON := read("-c", "import json, pickle; print(json.dumps(pickle.load(open('job.pickle', 'rb'))))").stdout.String()
	check(t, json.Unmarshal([]byte(asJSON), &loaded))
	wantSegments(t, "the pickle", j.Segments, loaded.Segments)
	if slices.ContainsFunc(j.Segments, func(s torchSegment) bool { return s.Device >= len(loaded.Traces) }) {
		t.Errorf("the viewer would find only %d GPUs", len(loaded.Traces))
	}
	if frame := `{"filename": "<holder>", "line": 0, "name": "model.layers[*].down.weight.grad"}`; !strings.Contains(asJSON, frame) {
		t.Errorf("no block has the frame %s", frame)
	}
	var reserved int64
	for _, s := range j.Segments {
		reserved += s.Size
	}
	wantText(t, &read("-m", "torch.cuda._memory_viz", "stats", "job.pickle").stdout,
		fmt.Sprintf("segments: %d\n", len(j.Segments)), fmt.Sprintf("total_reserved: %.1fMiB\n", float64(reserved)/(1<<20)))
}

func checkHoldersOfUser(t *testing.T, j *userJob) {
	type group struct {
		tensorFacts
		Layer         string
		Bytes, Blocks int64
	}
	var asked struct{ Holders struct{ Tensors []group } }
	check(t, json.Unmarshal([]byte(j.memphase("holders", "--duration", "0", "--format", "json").wantStatus(0).stdout.String()), &asked))
	for _, want := range []group{
		{tensorFacts{Path: "on_host", Role: "other", DType: "bfloat16", Shape: []int64{9, 1000, 1000}}, "cpu-tensor", 18_000_000, 1},
		{tensorFacts{Path: "model.layers[*].down.weight", Role: "parameter", DType: "float32", Shape: []int64{256, 1024}}, "cuda-tensor", 3 << 20, 3},
	} {
		if !slices.ContainsFunc(asked.Holders.Tensors, func(g group) bool { return gocmp.Equal(want, g, gocmp.AllowUnexported(g)) }) {
			t.Errorf("no %+v among %+v", want, asked.Holders.Tensors)
		}
	}
}

// checkBusySnapshot lets the job train. Its gradients come and go, but what a block is said to be must have been true of it.
func checkBusySnapshot(t *testing.T, j *userJob) {
	j.resume()
	j.awaitOutput("training")
	for range 3 {
		s := parseSnapshot(t, j.memphase("snapshot", "--format", "json"))
		for _, segment := range s.asTorch(t) {
			next := segment.Address
			for _, b := range segment.Blocks {
				if b.Address != next {
					t.Fatalf("the blocks have a gap or an overlap: %+v", segment)
				}
				next += uint64(b.Size)
			}
			if next != segment.Address+uint64(segment.Size) {
				t.Fatalf("the blocks do not fill their segment: %+v", segment)
			}
		}
		blocks, shapes := s.blocks(), make(map[string][][]int64)
		for address, want := range j.Expected {
			shapes[want.Path] = append(shapes[want.Path], want.Shape)
			if diff := gocmp.Diff(want, blocks[address].tensorFacts); diff != "" && want.Role != "gradient" {
				t.Errorf("the block at %s (-want +got):\n%s", address, diff)
			}
		}
		for _, b := range blocks {
			if b.Role == "gradient" && b.Shape != nil && !slices.ContainsFunc(shapes[b.Path], func(shape []int64) bool { return slices.Equal(shape, b.Shape) }) {
				t.Errorf("no gradient is %+v", b)
			}
		}
	}
}

func TestSnapshotRefuses(t *testing.T) {
	wantOneLine(t, memphase(t, "snapshot"), 2, "needs one PID")
	wantOneLine(t, memphase(t, "snapshot", "train.py"), 2, "not a PID")
	wantOneLine(t, memphase(t, "snapshot", "--format", "html", "7"), 2, "use text, json or torch")
	wantOneLine(t, memphase(t, "snapshot", "2147483647"), 1, "no process has PID")
	cat := start(t, exec.Command("cat")).pid()
	wantOneLine(t, memphase(t, "snapshot", cat), 1, "has not loaded PyTorch's CUDA allocator: name a process")
	precious := filepath.Join(t.TempDir(), "precious")
	check(t, os.WriteFile(precious, nil, 0o644))
	wantOneLine(t, memphase(t, "snapshot", "-o", precious, cat), 1, "already exists")
}

// loadAllocator loads PyTorch's allocator from a path, in a fraction of the time that an import takes.
const loadAllocator = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print('up', flush=True); input()"

func TestSnapshotRefusesAsUser(t *testing.T) {
	torch, user := testenv.TorchCUDA(t), sudotest.New(t, sudotest.NoRights)
	found, err := filepath.Glob(filepath.Join(filepath.Dir(torch.Python), "../lib/python3.??/site-packages/torch/lib/libc10_cuda.so"))
	if err != nil || len(found) == 0 {
		testenv.Missing(t, "%s has no libc10_cuda.so (%v)", torch.Python, err)
	}
	installed, library := user.Install(binary), user.Install(found[0])
	user.Expose(testenv.Cache(t))
	asUser := func(args ...string) *process { return start(t, user.Command(installed, args...)) }

	roots := start(t, exec.Command("cat")).pid()
	for _, command := range []string{"snapshot", "holders"} {
		wantOneLine(t, asUser(command, roots), 1, "may not be read, as it is another user's: run memphase with sudo")
	}

	cmd := user.Command(torch.Python, "-c", loadAllocator, library)
	cmd.Env = slices.Concat(cmd.Env, torch.Env, []string{"LD_LIBRARY_PATH=" + filepath.Dir(found[0]) + ":" + filepath.Join(filepath.Dir(torch.Python), "../lib")})
	idle := start(t, cmd)
	idle.awaitOutput("up")
	wantOneLine(t, asUser("snapshot", idle.pid()), 1, "has no GPU memory from PyTorch's own allocator: try again")

	// As when PyTorch is upgraded under a running job.
	check(t, os.Remove(library))
	user.Install(found[0])
	wantOneLine(t, asUser("snapshot", idle.pid()), 1, "libc10_cuda.so that is no longer at its path")
	wantOneLine(t, memphase(t, "snapshot", idle.pid()), 1, "has no GPU memory from PyTorch's own allocator")
}
