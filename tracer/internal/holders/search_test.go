package holders

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// plainForms has the true holders in forms.py. A ? stands for any text, and a | parts alternatives.
var plainForms = map[string]string{
	"global":        "plain[*]",
	"attribute":     `trainer.logger.rows[*]["logprobs"]`,
	"class":         "Logger.shared[*]",
	"materialized":  "materialized.extra",
	"slot":          "slotted.items[*]",
	"beside slots":  "slotted.other",
	"variable size": "pair.data",
	"tuple":         "records[*][1]",
	"set":           "unique[*][1]",
	"key":           "keyed.keys()[*][0]",
	"data key":      "secrets[*]",
	"large dict":    "many[*]",
	"long list":     "shuffled[*]",
	"ordered":       `ordered["first"]`,
	"defaultdict":   `grouped["loss"][*]`,
	"closure":       "record.<closure>.seen[*]",
	"default":       "with_default.__defaults__[0][*]",
	"generator":     "generator.<locals>.buffer[*]",
	"coroutine":     "replies[*], a local of poll",
	"method":        "callback.__self__.kept[*]",
	"partial":       "bound.args[0]",
	"thread local":  `local.?["data"]`,
	"chain":         "head.data|head.previous.data",
	"lru_cache":     "cached.?.result",
	"traceback":     "errors[*].__traceback__.tb_next.tb_frame.<locals>.culprit",
	"handled":       "partial, a local of overflow",
	"local":         `history["loss"][*], a local of main`,
	"self":          "Actor.kept[*]",
	"library":       "logging.leaked[*]",

	"class under a library": "Actor.kept[*]",
	"library's local":       `results["all"], a local of evaluate|results[*], a local of evaluate`,
	"its neighbour":         "Understudy.kept[*]",
	"data attribute":        "accounts.*",
	"replaced list":         "volatile.rows[*]",
	"replaced owner":        "volatile.box.data",

	"cycle":         "cycle Batch dict",
	"weakly":        "cycle Batch dict",
	"closure cycle": "cycle function ?again tuple cell",
	"live cycle":    "living.data",
	"native cycle":  "Batch.data",
	"native list":   "<list>[*], no variable leads to it",
	"native":        "unknown",
}

var tensorForms = map[string]string{
	"parameters":       "worker.model as parameter",
	"gradients":        "gradient worker.model as gradient",
	"optimizer":        "worker.optimizer.state as optimizer-state",
	"graph":            "graph meter.total_loss",
	"graph in a cycle": "cycle Batch dict",
	"custom function":  "graph customs[*]",
	"leaf":             "graph leaves[*]",
	"checkpoint":       "graph checkpoints[*]",
	"view":             "views[*]",
	"storage":          "storages[*]",
	"in a module":      "worker.model[*].history[*]",
	"array view":       "slices[*].base",
	"from_numpy":       "borrowed[*]",
	"numpy()":          "exported[*].base",
	"object array":     "boxed[*]",
	"shared":           "shared[*]",
	"mapping":          "mapping.?",
}

func matches(pattern, text string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "|"), func(pattern string) bool {
		ok, _ := path.Match(strings.NewReplacer("[", `\[`, "*", `\*`, "?", "*").Replace(pattern), text)
		return ok
	})
}

// checkForms fails on any wrong holder, and returns the forms of which some block has none.
func checkForms(t *testing.T, s *subject, result record.Search, truth map[string]string) (unknown []string) {
	t.Helper()
	found := byForm(result)
	for _, form := range slices.Sorted(maps.Keys(s.Blocks)) {
		right := 0
		for holder, blocks := range found[form] {
			if matches(truth[form], holder) {
				right += blocks
			} else if holder != "unknown" {
				t.Errorf("%s: held by %s, want %s", form, holder, truth[form])
			}
		}
		if right != len(s.Blocks[form]) {
			unknown = append(unknown, form)
		}
	}
	if len(s.Blocks) != len(truth) {
		t.Errorf("the script has %d forms, and the test %d", len(s.Blocks), len(truth))
	}
	return unknown
}

func eachVersion(t *testing.T, test func(*testing.T, testenv.Torch)) {
	for _, version := range testenv.PythonVersions() {
		t.Run(version, func(t *testing.T) { test(t, plain(t, version)) })
	}
}

// eachVersionIfLong is for what the version adds little to.
func eachVersionIfLong(t *testing.T, test func(*testing.T, testenv.Torch)) {
	if long {
		eachVersion(t, test)
	} else {
		test(t, plain(t, "3.12"))
	}
}

func TestPlainForms(t *testing.T) {
	eachVersion(t, func(t *testing.T, python testenv.Torch) {
		s := start(t, python, "forms.py")
		result := s.search(t)
		if unknown := checkForms(t, s, result, plainForms); unknown != nil || result.Note != "" {
			t.Errorf("no holder was found for %q; %s", unknown, result.Note)
		}
		if all := fmt.Sprint(result); strings.Contains(all, "hf_") || strings.Contains(all, "\x1b") {
			t.Errorf("a key that is data was recorded: %q", all)
		}

		s.target.Thorough = false
		quick := s.search(t)
		// It passes over the libraries' globals, but not over fresh garbage.
		found := byForm(quick)
		if quick.Thorough || quick.Objects >= result.Objects || found["library"]["unknown"] == 0 ||
			found["cycle"]["cycle Batch dict"] == 0 || found["global"]["plain[*]"] == 0 {
			t.Errorf("a quick search read %d objects of %d, and found %v", quick.Objects, result.Objects, found)
		}
	})
}

func TestBusyJobHasNoWrongHolder(t *testing.T) {
	eachVersionIfLong(t, func(t *testing.T, python testenv.Torch) {
		s := start(t, python, "forms.py", "churn", "churn")
		// These are true as well, for a moment.
		truth := maps.Clone(plainForms)
		truth["replaced list"] += "|<list>[*]?|?, in use by churn_forever"
		truth["replaced owner"] += "|<SimpleNamespace>.data?|<dict>?|?, in use by churn_forever"
		missed := make(map[string]int)
		for range busySearches {
			for _, form := range checkForms(t, s, s.search(t), truth) {
				missed[form]++
			}
		}
		t.Logf("of %d searches, so many said unknown: %v", busySearches, missed)
		for form := range missed {
			if !strings.HasPrefix(form, "replaced") && missed[form] == busySearches {
				t.Errorf("%s was never found", form)
			}
		}
	})
}

// cpuBuilds has the other releases of PyTorch too, under the long tag.
func cpuBuilds() map[string]func(testing.TB) testenv.Torch {
	builds := map[string]func(testing.TB) testenv.Torch{"cpu": testenv.TorchCPU}
	for _, release := range testenv.OtherTorchReleases() {
		builds[release] = func(t testing.TB) testenv.Torch { return testenv.OtherTorchCPU(t, release) }
	}
	return builds
}

func TestTensorForms(t *testing.T) {
	builds := cpuBuilds()
	builds["CUDA"] = testenv.TorchCUDA
	for name, torch := range builds {
		t.Run(name, func(t *testing.T) {
			s := start(t, torch(t), "tensors.py")
			result := s.search(t)
			if unknown := checkForms(t, s, result, tensorForms); unknown != nil || result.Note != "" {
				t.Errorf("no holder was found for %q; %s", unknown, result.Note)
			}

			if name == "CUDA" {
				checkBrokenDownForms(t, s, result)
			}

			if !long && name == "cpu" {
				return
			}
			// With no blocks to go by, the sizes come from the objects.
			s.target.Blocks, s.target.Late = nil, true
			sizes := make(map[string]int64)
			for _, h := range s.search(t).Holdings {
				sizes[summary(&h)+" in "+string(h.Pool.Layer)] += h.Bytes
			}
			for _, form := range []string{"parameters", "gradients", "optimizer", "graph", "view", "shared", "array view"} {
				var want int64
				for _, b := range s.Blocks[form] {
					want += b.Size
				}
				if got := sizes[tensorForms[form]+" in "+string(s.Blocks[form][0].Layer)]; got != want {
					t.Errorf("%s: %d bytes, want %d, among %v", form, got, want, sizes)
				}
			}
		})
	}
}

func TestBlocksThatDieAreLeftOut(t *testing.T) {
	s := start(t, plain(t, "3.12"), "forms.py")
	list, calls := s.target.Blocks, uint32(0)
	s.target.Blocks = func(visit func(Block)) {
		calls++
		list(func(b Block) {
			if b.Stack.Frames[0].Function.Name == "global" {
				b.Born = calls
			}
			visit(b)
		})
	}
	if found := byForm(s.search(t)); found["global"] != nil || found["slot"] == nil {
		t.Errorf("found %v", found)
	}
}

func TestFatalErrorThatIsForgottenDuringTheSearch(t *testing.T) {
	s := start(t, plain(t, "3.11"), "dies.py")
	list, forget := s.target.Blocks, sync.OnceFunc(func() { s.resume(t) })
	s.target.Blocks = func(visit func(Block)) { forget(); list(visit) }
	s.target.Thorough, s.target.AtFailure = false, true
	if got := byForm(s.search(t))["results"]; got["results[*], a local of work"] != 3 {
		t.Errorf("the holders are %v", got)
	}
}

func TestContainerSizes(t *testing.T) {
	const count = 30_000
	// The sizes are from sys.getsizeof, with an instance's values.
	for shape, want := range map[string]struct {
		holder, largest  string
		entries, perEach int64
	}{
		"shuffled": {"rows", "dict", count / 6, 184 + 48 + 96 + 24 + 64 + 28},
		"chain":    {"head.previous", "Link", count - 2, 88},
		"cycles":   {"cycle Link", "Link", count, 88},
	} {
		t.Run(shape, func(t *testing.T) {
			sizes := start(t, plain(t, "3.13"), "objects.py", fmt.Sprint(count), shape).search(t).Containers
			if len(sizes) == 0 {
				t.Fatal("no large container")
			}
			h := sizes[0]
			perEach := float64(h.Bytes) / float64(h.Entries) / float64(want.perEach)
			if summary(&record.Holding{Holder: h.Holder}) != want.holder || h.Types[0] != want.largest || h.Entries < want.entries-1 || h.Entries > want.entries+1 || perEach < 0.7 || perEach > 1.4 {
				t.Errorf("the largest container is %+v, want %+v", h, want)
			}
		})
	}
}

func TestBounds(t *testing.T) {
	s := start(t, plain(t, "3.14"), "objects.py", "600000", "lists")
	s.target.Memory = MinMemory
	result := s.search(t)
	if !strings.Contains(result.Note, "had room for only") || len(result.Containers) == 0 || result.Containers[0].Path[0].Length != s.Rows {
		t.Errorf("with little memory: %+v", result)
	}

	ctx, cancel := context.WithCancel(t.Context())
	s.target.Blocks = func(func(Block)) { cancel() }
	if result, err := Search(ctx, s.target); err != nil || !strings.Contains(result.Note, "out of time") || result.Holdings != nil {
		t.Errorf("with no time: %+v, %v", result, err)
	}

	s.target.Runtime += 1 << 20
	if _, err := Search(t.Context(), s.target); err == nil {
		t.Error("other memory passes for an interpreter")
	}
}

// A job controls its memory. This one sleeps, and so does not notice.
func TestDamagedHeap(t *testing.T) {
	eachVersionIfLong(t, func(t *testing.T, python testenv.Torch) {
		s := start(t, python, "forms.py")
		memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", s.target.PID), os.O_RDWR, 0)
		check(t, err)
		defer memory.Close()
		whole, last := s.search(t), record.Search{}
		for round := range damageRounds {
			damage(t, memory, s.target.PID, uint64(round))
			result, err := Search(t.Context(), s.target)
			if errors.Is(err, errFault) {
				t.Fatalf("round %d: %v", round, err)
			} else if err != nil {
				break
			}
			if last = result; strings.Contains(result.Note, "out of time") {
				t.Errorf("round %d: %s", round, result.Note)
			}
		}
		if last.Objects == whole.Objects {
			t.Error("the damage has had no effect")
		}
	})
}
