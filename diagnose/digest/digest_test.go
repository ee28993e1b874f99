package digest_test

import (
	"bytes"
	"compress/gzip"
	stdjson "encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

func check(t testing.TB, err error) {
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
	recording, err := recfile.Read("../../test/e2e/testdata/version1.db")
	check(t, err)
	// The job left no shared memory behind, so some is made up.
	main := recording.Processes[1]
	for i := range main.Intervals {
		if stack := main.Intervals[i].Stack; stack != nil && i%50 < 2 {
			file := record.SharedFile{ID: int64(100 + i), Time: main.Process.End, Size: 1 << 20, Creator: main.Process.PID, Stack: stack, Named: true}
			main.SharedFiles = append(main.SharedFiles, file)
		}
	}
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	report := analysis.Analyze(recording, rules)
	want := render(t, report)
	if !strings.Contains(want, "left behind") {
		t.Fatal(want)
	}
	digested, err := digest.Decode(report.Job, digest.Encode(report, nil))
	check(t, err)
	for _, got := range []*diagnose.Report{digested, analysis.Consume(recording, rules)} {
		if diff := cmp.Diff(want, render(t, got)); diff != "" {
			t.Error(diff)
		}
	}
}

func leakingNode(t testing.TB, first, last int) *diagnose.Report {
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
		"carried over":       {digest.Encode(before, nil), 6, 0},
		"carried over twice": {digest.Encode(after, digest.Encode(before, nil)), 6, 0},
		"damaged":            {digest.Encode(before, nil)[:100], 3, 20 * clustertest.StepTime},
	} {
		report, err := digest.Decode(after.Job, digest.Encode(after, c.earlier))
		check(t, err)
		if behind := digest.Behind(report, all); len(report.Processes) != c.processes || len(report.Findings) != c.processes/3 || behind != c.behind {
			t.Errorf("%s, it is %v behind:\n%s", name, behind, render(t, report))
		}
	}
}

// unpack returns a digest's first line, and what lies under its gzip.
func unpack(t testing.TB, data []byte) (magic string, plain []byte) {
	line, packed, _ := bytes.Cut(data, []byte("\n"))
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	check(t, err)
	plain, err = io.ReadAll(unpacker)
	check(t, err)
	return string(line) + "\n", plain
}

// pack gives any data a right checksum.
func pack(t testing.TB, magic string, plain []byte) []byte {
	data := bytes.NewBufferString(magic)
	packer, err := gzip.NewWriterLevel(data, gzip.NoCompression)
	check(t, err)
	_, err = packer.Write(plain)
	check(t, errors.Join(err, packer.Close()))
	return data.Bytes()
}

// show reports whether a digest is accepted, in which case it must be possible to show.
func show(t *testing.T, data []byte) bool {
	read, err := digest.Decode(record.Job{}, data)
	if err != nil {
		return false
	}
	for _, r := range []*diagnose.Report{read, diagnose.Merge(read)} {
		check(t, text.Write(io.Discard, r))
		// A year beyond 9999 is an error, and no crash.
		_ = json.Write(io.Discard, r)
	}
	return true
}

// version1 was written by the last release that used that version. It has made-up jobs that leak, fail, hold and share memory.
func version1(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/version1.digest")
	check(t, err)
	return data
}

// samples returns the same report in each version.
func samples(t testing.TB) [][]byte {
	report, err := digest.Decode(record.Job{}, version1(t))
	check(t, err)
	return [][]byte{version1(t), digest.Encode(report, nil), digest.Encode(leakingNode(t, 1, 12), nil)}
}

// A digest that is forged with a right checksum is refused, or can be shown.
func TestForgedDigest(t *testing.T) {
	for _, sample := range samples(t) {
		magic, plain := unpack(t, sample)
		random, refused := rand.New(rand.NewPCG(1, 2)), 0
		tries := testenv.Size(100, 20)
		for range tries {
			forged := slices.Clone(plain)
			forged[random.IntN(len(forged))] = byte(random.Uint32())
			if !show(t, pack(t, magic, forged)) {
				refused++
			}
		}
		if refused == 0 || refused == tries {
			t.Errorf("%d of %d were refused", refused, tries)
		}
		if show(t, pack(t, "memphase digest 3\n", plain)) {
			t.Error("a later version was read")
		}
	}
}

func FuzzDigest(f *testing.F) {
	for _, sample := range samples(f) {
		magic, plain := unpack(f, sample)
		f.Add(magic, plain)
	}
	f.Fuzz(func(t *testing.T, magic string, plain []byte) { show(t, pack(t, magic, plain)) })
}

// dropAddedFields removes from decoded JSON the fields that an older document lacks.
func dropAddedFields(newer, older any) {
	switch newer := newer.(type) {
	case map[string]any:
		fields, _ := older.(map[string]any)
		for name, value := range newer {
			if old, ok := fields[name]; ok {
				dropAddedFields(value, old)
			} else {
				delete(newer, name)
			}
		}
	case []any:
		items, _ := older.([]any)
		for i := range min(len(newer), len(items)) {
			dropAddedFields(newer[i], items[i])
		}
	}
}

// The JSON is what the release made of its own digest. A restart of a node carries an old digest over into a new one.
func TestVersion1(t *testing.T) {
	released, err := os.ReadFile("testdata/version1.json")
	check(t, err)
	// A digest of version 1 has the release's sentences, and merging it words a failure's advice anew.
	reword := strings.NewReplacer(
		"innocent, and only asked last; mend what took the room", "not the cause, and was only the last to ask; fix what was holding the memory",
	).Replace
	var want any
	check(t, stdjson.Unmarshal([]byte(reword(string(released))), &want))
	job := record.Job{Host: "n17"}
	old, err := digest.Decode(job, version1(t))
	check(t, err)
	carried, err := digest.Decode(job, digest.Encode(&diagnose.Report{Job: job}, version1(t)))
	check(t, err)
	for _, report := range []*diagnose.Report{old, diagnose.Merge(old), carried} {
		var written bytes.Buffer
		check(t, json.Write(&written, report))
		var got any
		check(t, stdjson.Unmarshal([]byte(reword(written.String())), &got))
		dropAddedFields(got, want)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}
