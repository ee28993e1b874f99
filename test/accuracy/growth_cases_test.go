package accuracy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose/cause"
)

// These cases are of programs in testdata, which take no seed and have no late form.

const mib = 1 << 20

// testdata is the folder, as seen from examples.
const testdata = "../test/accuracy/testdata/"

var leak = []string{"leak"}

func growthCase(name string, python Python, wants, notes []Want) Case {
	return Case{Name: "growth-" + strings.ReplaceAll(name, "_", "-"), Script: testdata + "growth.py", Args: []string{name}, Python: python, Wants: wants, Notes: notes}
}

var growthCases = []Case{
	growthCase("backlog", Plain, []Want{{Kinds: leak, Line: "backlog", PerStep: 120_000, Says: []string{"waiting[*]"}}}, nil),
	growthCase("lines", Plain, []Want{{Kinds: leak, Line: "lines", PerStep: 240_000, Says: []string{"table[*]"}, Omits: []string{"jumped"}}}, nil),
	growthCase("pool", Plain, []Want{{Kinds: leak, Layers: []string{"mmap"}, Phase: "store", Line: "pool", PerStep: mib}}, nil),
	growthCase("read_in", Plain, []Want{{Kinds: leak, Layers: []string{"mmap"}, Line: "read_in", PerStep: mib}}, nil),
	growthCase("logged", Plain, []Want{{Kinds: leak, Line: "logged", PerStep: 400_000}}, nil),
	growthCase("threads", Plain, []Want{{Kinds: leak, Line: "threads", PerStep: mib}}, nil),
	growthCase("one_line", Plain, []Want{{Kinds: leak, Line: "one_line", PerStep: mib / 2}}, nil),
	growthCase("full_cache", Plain, nil, nil),
	growthCase("just_full", Plain, nil, nil),
	growthCase("capped", Plain, nil, []Want{{Kinds: []string{"bounded"}, Line: "capped", Says: []string{"a limit on its length"}}}),
	growthCase("later_loop", TorchCPU, []Want{{Kinds: leak, Phase: "serve", Line: "later_loop", PerStep: mib, Says: []string{"answers"}}}, nil),
	growthCase("earlier_loop", TorchCPU, []Want{{Kinds: leak, Line: "earlier_loop", PerStep: mib}}, nil),
	growthCase("filling", Plain, nil, []Want{{Kinds: []string{"bounded"}, Line: "filling", Says: []string{"will stop at their size"}}}),
	growthCase("data_set", Plain, nil, []Want{{Kinds: []string{"bounded"}, Says: []string{"went on to the loop"}}}),
	growthCase("passed_in", Plain, []Want{{Kinds: leak, Line: "embed", PerStep: 2 * mib}}, nil),
	growthCase("dropped", Plain, []Want{{Kinds: leak, Line: "embed", PerStep: 2 * mib}}, nil),
	growthCase("returned", Plain, nil, []Want{{Kinds: []string{"bounded"}, Line: "embed", Says: []string{"returned"}}}),
	growthCase("joined", Plain, nil, []Want{{Kinds: []string{"bounded"}, Says: []string{"joined"}}}),
}

// causesOfReports has the known cause that a rebuilt report shows, by the start of its name. causes.py has all other causes.
var causesOfReports = map[string]string{
	"01": "parquet-row-groups", "02": "lightning-predictions", "03": "views", "05": "metric-never-reset",
	"07": "stacked-artists", "09": "drop-traceback",
}

// libraryCases returns a case for each rebuilt report, and for each other known cause.
func libraryCases(t *testing.T) (cases []Case) {
	answers, err := filepath.Glob("testdata/reports/*.json")
	check(t, err)
	var shown []string
	for _, path := range answers {
		var answer struct{ Holder []string }
		data, err := os.ReadFile(path)
		check(t, err)
		check(t, json.Unmarshal(data, &answer))
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		want := Want{Line: "culprit", SaysOne: answer.Holder}
		if known, ok := cause.Named(causesOfReports[name[:2]]); ok {
			want.Says, shown = []string{known.Cure}, append(shown, known.Name)
		}
		cases = append(cases, Case{Name: "report-" + name, Script: testdata + "reports/" + name + ".py", Python: Frameworks, Wants: []Want{want}})
	}
	for _, known := range cause.All() {
		python := Frameworks
		if strings.HasPrefix(known.Name, "jax-") {
			python = JAX
		}
		if !slices.Contains(shown, known.Name) {
			cases = append(cases, Case{
				Name: "cause-" + known.Name, Script: testdata + "causes.py", Args: []string{known.Name, "12"}, Python: python,
				Wants: []Want{{Says: []string{known.Cure}}},
			})
		}
	}
	return cases
}
