package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/memphase/memphase/internal/browsertest"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
)

const leakingLine = "probs = logits.softmax(dim=1)"

// Version 4 has lines of source. This is examples/leak_torch.py on CUDA, which ran
// 40 steps, and said that it leaked 4 MiB in each.
func version4(t *testing.T) string {
	return filepath.Join(testenv.Root(t), "test/e2e/testdata/version4.db")
}

func TestFormatVersion4(t *testing.T) {
	for _, args := range [][]string{{"report"}, {"report", "--full"}} {
		wantText(t, &memphase(t, append(args, version4(t))...).wantStatus(0).stdout, "LEAK  4.00 MiB a step", "leak_torch.py:41 in evaluate\n         | "+leakingLine)
	}
}

func TestProfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "job.pprof")
	memphase(t, "report", "-o", path, version4(t)).wantStatus(0)
	pprof := func(args ...string) fmt.Stringer {
		return &start(t, exec.Command("go", append(append([]string{"tool", "pprof"}, args...), path)...)).wantStatus(0).stdout
	}
	if top := pprof("-top", "-lines").String(); !regexp.MustCompile(`(?s)Type: leaked_space.*160MB +100% +100% +160MB +100% +evaluate \S*leak_torch.py:41`).MatchString(top) {
		t.Errorf("pprof says:\n%s", top)
	}
	wantText(t, pprof("-top", "-sample_index=inuse_objects", "-tagfocus=phase=^evaluate$", "-tagshow=layer"), "accounting for 40,")

	// The sums by stack must come to those of the report, which go by the layers.
	data, err := os.ReadFile(path)
	check(t, err)
	parsed, err := profile.ParseData(data)
	check(t, err)
	sums := make(map[string]int64)
	for _, s := range parsed.Sample {
		for i, kind := range parsed.SampleType {
			if s.Label["layer"][0] == "cuda-tensor" {
				sums[kind.Type] += s.Value[i]
			}
		}
	}
	layer := readReport(t, version4(t)).main(t).layer("cuda-tensor")
	if sums["inuse_space"] != layer.Live || sums["alloc_space"] != layer.Allocated || sums["peak_space"] > layer.Peak || sums["peak_space"] < layer.Peak*97/100 {
		t.Errorf("the profile has %v, and the report %+v", sums, layer)
	}

	ranks := filepath.Join(t.TempDir(), "ranks.pb.gz")
	memphase(t, "report", "-o", ranks, "--job", "leaky", twoJobs(t)).wantStatus(0)
	path = ranks
	wantText(t, pprof("-tags"), "20MB (  100%): 2\n", "20MB (  100%): evaluate\n")
}

func TestFilters(t *testing.T) {
	text := func(args ...string) *testenv.Buffer {
		return &memphase(t, append([]string{"report", version4(t)}, args...)...).wantStatus(0).stdout
	}
	wantText(t, text("--steps", "11-30"), "80.0 MiB so far", "from step 11 to 30", "20 steps (11 to 30)", "by log[*]", "only --steps 11-30")
	wantText(t, text("--steps", "38-"), "TOO EARLY TO TELL  only 3 steps")
	wantText(t, text("--phase", "eval*", "--layer", "cuda-tensor:0,heap"), "LEAK")
	for _, args := range [][]string{{"--phase", "forward"}, {"--layer", "heap"}, {"--layer", "cuda-tensor:1"}} {
		wantText(t, text(args...), "NOT HERE  1 problem lies outside", "leaves out 1 finding")
	}
	r := readReport(t, "--phase", "train/backward", "--layer", "cuda-tensor", version4(t))
	if p := r.main(t); len(r.Findings) != 0 || len(p.Phases) != 2 || len(p.Layers) != 1 {
		t.Errorf("the report has %+v", r)
	}

	page := filepath.Join(t.TempDir(), "part.html")
	text("-o", page, "--steps", "11-30", "--phase", "evaluate", "--layer", "cuda-tensor")
	p := browsertest.Open(t, page)
	p.Want("#flame-note", "80.0 MiB leaked in steps 11 to 30")
	if p.Want("#lines", leakingLine); strings.Contains(p.Text("#phase-grid, #plots"), "rollout") || strings.Contains(p.Text("#plots"), "Host") {
		t.Errorf("the page has more: %s", p.Text("#phase-grid, #plots"))
	}

	for args, want := range map[string]string{
		"--phase score": "choose from evaluate,", "--pid 1": "no process has PID 1", "--rank 0": "or any rank", "--steps 50-60": "no process has a complete step",
	} {
		wantOneLine(t, memphase(t, append(strings.Fields("report "+args), version4(t))...), 1, want)
	}
	for args, want := range map[string]string{"--layer gpu": "choose from cuda-tensor", "--steps 9-3": "lower number first", "--steps train": "use --step"} {
		wantOneLine(t, memphase(t, append(strings.Fields("report "+args), version4(t))...), 2, want)
	}
}

func TestFilteredSpansAreNotMarkedAsSent(t *testing.T) {
	data, err := os.ReadFile(version4(t))
	check(t, err)
	path := filepath.Join(t.TempDir(), "job.db")
	check(t, os.WriteFile(path, data, 0o600))
	receiver := otlptest.Start(t, "http/protobuf")
	count := func(args ...string) map[string]int {
		before := len(receiver.Spans())
		memphase(t, append([]string{"report", "--format", "otlp", "--otlp-endpoint", receiver.URL, path}, args...)...).wantStatus(0)
		names := make(map[string]int)
		for _, span := range receiver.Spans()[before:] {
			names[span.Name]++
		}
		return names
	}
	if names := count("--steps", "11-30", "--phase", "evaluate"); names["step"] != 20 || names["evaluate"] != 20 || names["train"] != 0 {
		t.Errorf("a part has the spans %v", names)
	}
	if names := count(); names["step"] != 40 || names["train"] != 40 {
		t.Errorf("the whole then has %v", names)
	}
}

func TestSource(t *testing.T) {
	testenv.NeedRoot(t)
	example, err := os.ReadFile(filepath.Join(testenv.Root(t), "examples/leak_stdlib.py"))
	check(t, err)
	const secret, line = "hf_0123456789", "output = mmap.mmap("
	for _, flags := range [][]string{nil, {"--no-source"}} {
		script, recording := filepath.Join(t.TempDir(), "job.py"), filepath.Join(t.TempDir(), "job.db")
		check(t, os.WriteFile(script, fmt.Appendf(nil, "token = bytearray(1 << 22) + b%q\n%s", secret, example), 0o600))
		memphase(t, append(append([]string{"run", "-o", recording}, flags...), "--", "/usr/bin/python3", script, "--steps", "12")...).wantStatus(0)
		check(t, os.Remove(script))
		data, err := os.ReadFile(recording)
		check(t, err)
		report := memphase(t, "report", recording).wantStatus(0).stdout.String()
		if strings.Contains(report, line) != (flags == nil) || strings.Contains(string(data), line) != (flags == nil) || strings.Contains(string(data), secret) {
			t.Errorf("with %v, the report is:\n%s", flags, report)
		}
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	_, list, _ := strings.Cut(memphase(t, "--help").wantStatus(0).stdout.String(), "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		if name := strings.Fields(line)[0]; name != "help" {
			wantText(t, &memphase(t, name, "--help").wantStatus(0).stdout, "Examples:", "memphase "+name)
		}
	}
	wantText(t, &memphase(t, "--help").stdout, "\n  top ")
}
