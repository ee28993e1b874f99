package corpus_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/test/corpus"
)

func TestReports(t *testing.T) {
	binary := build(t)
	names := corpus.Names(t)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := corpus.Unpack(t, name)
			compare(t, name+".txt", run(t, binary, "report", path))
			compare(t, name+".json", foldJSON(t, run(t, binary, "report", "--format", "json", path)))
			if twin := name + ".fixed"; slices.Contains(names, twin) {
				compare(t, name+".diff.txt", run(t, binary, "diff", path, corpus.Unpack(t, twin)))
			}
		})
	}
}

// build returns the path of a fresh binary.
func build(t *testing.T) string {
	t.Helper()
	const command = "../../cmd/memphase"
	binary := filepath.Join(t.TempDir(), "memphase")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary, command).CombinedOutput(); err != nil {
		t.Fatalf("build memphase: %v\n%s", err, out)
	}

	// Go reuses a test's result until a folder that the test itself has read changes, so read those of the binary.
	folders, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", command).Output()
	if err != nil {
		t.Fatalf("list the packages of memphase: %v", err)
	}
	for folder := range strings.Lines(string(folders)) {
		if err := filepath.WalkDir(strings.TrimSpace(folder), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			t.Fatal(err)
		}
	}
	return binary
}

// run returns what memphase prints, with no trace of where the recordings are.
func run(t *testing.T, binary string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Env = []string{"TZ=UTC", "GORACE=atexit_sleep_ms=0", "GOGC=400"}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("memphase %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	for _, arg := range args {
		if filepath.IsAbs(arg) {
			out = bytes.ReplaceAll(out, []byte(arg), []byte(filepath.Base(arg)))
		}
	}
	return string(out)
}

// foldJSON puts what lies deep in indented JSON on the line of its parent, which halves its size.
func foldJSON(t *testing.T, indented string) string {
	t.Helper()
	if !json.Valid([]byte(indented)) {
		t.Fatalf("the report is not JSON:\n%s", indented)
	}
	const deep = "         " // past four levels
	var folded strings.Builder
	for line := range strings.Lines(indented) {
		line = strings.TrimSuffix(line, "\n")
		if text := strings.TrimSpace(line); strings.HasPrefix(line, deep) || strings.ContainsAny(text[:1], "]}") {
			folded.WriteString(text)
		} else {
			folded.WriteString("\n" + line)
		}
	}
	return folded.String()[1:] + "\n"
}

// The release bcb9682 made this recording of jobs/trimmed.py, and trimmed it. Only its digest knows the early steps.
func TestReleasedDigestGivesTheWholeVerdict(t *testing.T) {
	type finding struct {
		Kind         string
		Bytes        int64
		BytesPerStep int64 `json:"bytes_per_step"`
	}
	// TestReports compares the golden with what memphase says.
	var report struct{ Findings []finding }
	decodeGolden(t, "format4-trimmed", &report)
	const steps, leak = 6000, 256 << 10
	if want := (finding{"leak", steps * leak, leak}); !slices.Contains(report.Findings, want) {
		t.Errorf("the findings are %+v, and lack %+v", report.Findings, want)
	}
}

func decodeGolden(t *testing.T, name string, report any) {
	t.Helper()
	data, err := readGolden(name + ".json")
	if err := errors.Join(err, json.Unmarshal(data, report)); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
}

func TestEveryKindOfFindingIsThere(t *testing.T) {
	missing := []string{
		"leak", "held-across-phase", "waiting-for-gc", "cached-not-returned", "fragmented", "spike",
		"costly-release", "removed-by-other", "orphaned", "oom", "bounded", "unexplained",
	}
	for _, name := range corpus.Names(t) {
		var report struct{ Findings []struct{ Kind string } }
		decodeGolden(t, name, &report)
		for _, f := range report.Findings {
			missing = slices.DeleteFunc(missing, func(kind string) bool { return kind == f.Kind })
		}
	}
	if len(missing) > 0 {
		t.Errorf("no golden report has a finding of the kinds %q", missing)
	}
}

func TestEveryExampleIsThere(t *testing.T) {
	var reports strings.Builder
	for _, name := range corpus.Names(t) {
		report, err := readGolden(name + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		reports.Write(report)
	}
	scripts, err := filepath.Glob(filepath.Join(testenv.Root(t), "examples", "*_*.py"))
	if err != nil || scripts == nil {
		t.Fatalf("found no examples: %v", err)
	}
	for _, script := range scripts {
		if name := filepath.Base(script); !strings.Contains(reports.String(), name) {
			t.Errorf("no recording is of %s; see docs/testing.md", name)
		}
	}
}
