package holders

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/python"
)

// A subject is a running script of testdata, and what it has said last.
type subject struct {
	target Target
	input  io.Writer
	output *json.Decoder

	Runtime, Allocator uint64
	// Sizes are PyTorch's own figures, by a name of the script's.
	Sizes map[string]int64
	// Blocks are by the form in which they are held.
	Blocks map[string][]struct {
		Address uint64
		Size    int64
		Layer   record.Layer
	}
	Rows int64
	Rate float64
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plain(t testing.TB, version string) testenv.Torch {
	return testenv.Torch{Python: testenv.Python(t, version)}
}

func start(t testing.TB, torch testenv.Torch, script string, args ...string) *subject {
	cmd := exec.CommandContext(t.Context(), torch.Python, append([]string{"-B", "testdata/" + script}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), torch.Env...), os.Stderr
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test kills it.
	s := &subject{input: input, output: json.NewDecoder(output)}
	check(t, s.output.Decode(s))

	file, err := elffile.Open(fmt.Sprintf("/proc/%d/exe", cmd.Process.Pid))
	check(t, err)
	defer file.Close()
	in, err := python.Identify(file)
	if err != nil {
		testenv.Missing(t, "%s has no interpreter of its own: %v", torch.Python, err)
	}

	// Each form is a stack of its own.
	var blocks []Block
	for form, list := range s.Blocks {
		stack := &record.Stack{Frames: []record.Frame{{Function: &record.Function{Name: form}}}}
		for _, b := range list {
			pool := record.Pool{Layer: b.Layer, Device: record.NoDevice}
			if b.Layer == record.CUDATensor {
				pool.Device = 0
			}
			blocks = append(blocks, Block{Address: b.Address, Origin: record.Origin{Pool: pool, Stack: stack}, Bytes: b.Size, Count: 1})
		}
	}
	s.target = Target{
		PID: cmd.Process.Pid, Python: in, Runtime: s.Runtime, Memory: MaxMemory, Thorough: true,
		IsOwn: func(file string) bool { return strings.Contains(file, "testdata/") },
		Dates: func(uint32, uint32) (first, last time.Time) { return first, last },
		Blocks: func(visit func(Block)) {
			for _, b := range blocks {
				visit(b)
			}
		},
	}
	if s.Allocator != 0 {
		s.target.Allocator = func() (uint64, error) { return s.Allocator, nil }
	}
	return s
}

// resume lets the script go on, until it speaks again.
func (s *subject) resume(t testing.TB) {
	_, err := io.WriteString(s.input, "\n")
	check(t, err)
	check(t, s.output.Decode(s))
}

func (s *subject) search(t testing.TB) record.Search {
	t.Helper()
	result, err := Search(t.Context(), s.target)
	check(t, err)
	return result
}

func summary(h *record.Holding) string {
	text := h.Expression() + strings.Join(h.Cycle, " ")
	if h.Kind != record.ByReference {
		text = strings.TrimSpace(string(h.Kind) + " " + text)
	}
	if h.Role != record.OtherRole && h.Role != "" {
		text += " as " + string(h.Role)
	}
	if h.Scope != "" {
		text += ", " + strings.Split(h.Scope, ",")[0]
	}
	return text
}

// byForm counts the blocks of each form by the summary of their holder.
func byForm(result record.Search) map[string]map[string]int {
	forms := make(map[string]map[string]int)
	for _, h := range result.Holdings {
		for _, share := range h.Shares {
			if share.Stack == nil {
				continue
			}
			form := share.Stack.Frames[0].Function.Name
			if forms[form] == nil {
				forms[form] = make(map[string]int)
			}
			forms[form][summary(&h)] += int(share.Blocks)
		}
	}
	return forms
}
