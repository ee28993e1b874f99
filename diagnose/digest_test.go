package diagnose_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/record"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func render(t *testing.T, report *diagnose.Report) string {
	t.Helper()
	var out strings.Builder
	check(t, text.Write(&out, report))
	check(t, json.Write(&out, report))
	return out.String()
}

func TestDigestOfRealRecording(t *testing.T) {
	recording, err := record.Read("../test/e2e/testdata/version1.db")
	check(t, err)
	// The job left no shared memory behind, so some is made up.
	main := recording.Processes[1]
	for i := range main.Intervals {
		if stack := main.Intervals[i].Stack; stack != nil && i%50 < 2 {
			file := record.SharedFile{ID: int64(100 + i), Time: main.Process.End, Size: 1 << 20, Creator: main.Process.PID, Stack: stack, Named: true}
			main.SharedFiles = append(main.SharedFiles, file)
		}
	}
	report := diagnose.Analyze(recording, defaultRules(t))
	want := render(t, report)
	if !strings.Contains(want, "left behind") {
		t.Fatal(want)
	}
	digested, err := diagnose.FromDigest(report.Job, report.Digest(nil))
	check(t, err)
	for _, got := range []*diagnose.Report{digested, diagnose.AnalyzeCondensed(recording, defaultRules(t))} {
		if diff := cmp.Diff(want, render(t, got)); diff != "" {
			t.Error(diff)
		}
	}
}

func leakingNode(t *testing.T, first, last int) *diagnose.Report {
	report, err := (&clustertest.Job{Name: "job", Nodes: 1, RanksPerNode: 3, Steps: last, Edit: func(r *clustertest.Rank) {
		r.First, r.Ending, r.Leak = first, record.Detached, int64(r.Rank/2)
	}}).Report()
	check(t, err)
	return report
}

func TestDigestAfterRestart(t *testing.T) {
	before, after := leakingNode(t, 1, 20), leakingNode(t, 31, 40)
	var all []record.Process
	for _, p := range slices.Concat(before.Processes, after.Processes) {
		all = append(all, p.Process)
	}
	for name, c := range map[string]struct {
		earlier   []byte
		processes int
		behind    time.Duration
	}{
		"carried over":       {before.Digest(nil), 6, 0},
		"carried over twice": {after.Digest(before.Digest(nil)), 6, 0},
		"damaged":            {before.Digest(nil)[:100], 3, 20 * clustertest.StepTime},
	} {
		report, err := diagnose.FromDigest(after.Job, after.Digest(c.earlier))
		check(t, err)
		if behind := report.Behind(all); len(report.Processes) != c.processes || len(report.Findings) != c.processes/3 || behind != c.behind {
			t.Errorf("%s, it is %v behind:\n%s", name, behind, render(t, report))
		}
	}
}

// A digest that is forged with a right checksum is refused, or can be shown.
func TestForgedDigest(t *testing.T) {
	report := leakingNode(t, 1, 12)
	magic, packed, _ := bytes.Cut(report.Digest(nil), []byte("\n"))
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	check(t, err)
	plain, err := io.ReadAll(unpacker)
	check(t, err)

	random, packer, refused := rand.New(rand.NewPCG(1, 2)), gzip.NewWriter(nil), 0
	const tries = 400
	for range tries {
		forged, data := slices.Clone(plain), bytes.NewBufferString(string(magic)+"\n")
		forged[random.IntN(len(forged))] = byte(random.Uint32())
		packer.Reset(data)
		_, err := packer.Write(forged)
		check(t, err)
		check(t, packer.Close())
		if read, err := diagnose.FromDigest(report.Job, data.Bytes()); err != nil {
			refused++
		} else {
			check(t, text.Write(io.Discard, read))
			// A year beyond 9999 is an error, and no crash.
			_ = json.Write(io.Discard, read)
		}
	}
	if refused == 0 || refused == tries {
		t.Errorf("%d of %d were refused", refused, tries)
	}
	if _, err := diagnose.FromDigest(report.Job, append([]byte("memphase digest 2\n"), packed...)); err == nil {
		t.Error("a later version was read")
	}
}
