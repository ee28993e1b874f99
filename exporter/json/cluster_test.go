package json_test

import (
	"bytes"
	stdjson "encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/internal/clustertest"
)

func TestClusterFields(t *testing.T) {
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	report, err := (&clustertest.Job{Name: "8812", Nodes: 3, RanksPerNode: 1, Steps: 12, Edit: func(r *clustertest.Rank) {
		id := &r.Identity
		id.Role, id.WorldSize, id.PodName, id.ContainerID, id.TraceParent = "policy", 5, "trainer", "c0ffee", "00-"+traceID+"-b7ad6b7169203331-01"
		r.Leak = int64(r.Rank) * 8
	}}).Report()
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	if err := json.Write(&out, report); err != nil || strings.Contains(out.String(), traceID) {
		t.Fatal(err, &out)
	}

	var got, want map[string]any
	for text, into := range map[string]any{out.String(): &got, `{
		"processes": [{"job": "8812", "role": "policy", "launcher": "torchrun", "rank_from": "RANK", "pod": "trainer", "container": "c0ffee"}, {}, {}],
		"findings": [{"rank": 2, "host": "n02", "bytes_per_step": 16}, {"rank": 1, "job": "8812", "role": "policy"}],
		"cluster": {
			"groups": [{"job": "8812", "missing_ranks": [[3, 4]], "aligned_by": "step-counts", "step": 12,
				"ranks": [{}, {"rank": 1, "process": 1, "workers": []}, {}],
				"differences": [{"rank": 0, "kind": "lacks-finding", "finding": 0}]}],
			"findings": [{"group": 0, "ranks": [[1, 2]], "members": [0, 1], "least_bytes_per_step": 8, "most_bytes_per_step": 16}]}}`: &want} {
		if err := stdjson.Unmarshal([]byte(text), into); err != nil {
			t.Fatal(err)
		}
	}
	otherFields := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		wanted, _ := path.Last().Values()
		return isField && !wanted.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(want, got, otherFields); diff != "" {
		t.Error(diff)
	}
}
