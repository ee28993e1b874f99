package analysis_test

import (
	"bytes"
	stdjson "encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// A scene is a job that leaks a MiB in each of its steps, for made-up searches to look at.
type scene struct{ *jobtest.Job }

// at returns a time just after a step has allocated.
func (s scene) at(step int) time.Time {
	return s.Process.Start.Add(time.Duration(2*step)*jobtest.Pause - jobtest.Pause/2)
}

// held returns blocks of a MiB from the leaking line, which were born from one step to another.
func (s scene) held(holder record.Holder, blocks int64, from, to int) record.Holding {
	share := record.Share{Stack: s.Intervals[1].Stack, Bytes: blocks * mib, Blocks: blocks, First: s.at(from), Last: s.at(to)}
	return record.Holding{Holder: holder, Pool: jobtest.Pool, Role: record.OtherRole, Bytes: share.Bytes, Blocks: blocks, Shares: []record.Share{share}}
}

func (s scene) search(step int, holdings ...record.Holding) {
	s.Searches = append(s.Searches, record.Search{Time: s.at(step), Thorough: true, Holdings: holdings})
}

// by makes a path of links such as ".rows", and ".rows=12" for a list of 12.
func by(links ...string) record.Holder {
	h := record.Holder{Kind: record.ByReference}
	for _, text := range links {
		var link record.Link
		if link.Text, text, _ = strings.Cut(text, "="); text != "" {
			link.Container = "list"
			_, _ = fmt.Sscan(text, &link.Length)
		}
		h.Path = append(h.Path, link)
	}
	return h
}

func TestHolder(t *testing.T) {
	unknown := record.Holder{Kind: record.ByUnknown}
	for name, c := range map[string]struct {
		stage        func(scene)
		want, advice string
	}{
		"never searched": {stage: func(scene) {}},
		"one search": {
			func(s scene) { s.search(20, s.held(by("log", ".rows=20", "[*]"), 20, 1, 20)) },
			"log.rows[*] (list of 20, +1 a step)", "clear log.rows once",
		},
		"one search of a list of longer lists": {
			func(s scene) { s.search(20, s.held(by("rows=20", "[*]=40000"), 20, 1, 20)) },
			"rows[*] (list of 20, +1 a step)", "clear rows once",
		},
		"a list that is older than the attach": {
			stage: func(s scene) { s.search(20, s.held(by("rows=900", "[*]"), 20, 1, 20)) },
			want:  "rows[*] (list of 900)",
		},
		"and a second search": {
			stage: func(s scene) {
				s.search(2, s.held(by("rows=846", "[*]"), 2, 1, 2))
				s.search(20, s.held(by("rows=900", "[*]"), 20, 1, 20))
			},
			want: "rows[*] (list of 900, +3 a step)",
		},
		"beside a step's own blocks, and some that are there for good": {
			stage: func(s scene) {
				s.search(20, s.held(by("outputs=64", "[*]"), 64, 19, 20), s.held(by("tables=99", "[*]"), 99, 1, 1),
					s.held(unknown, 50, 20, 20), s.held(by("rows=20", "[*]"), 20, 1, 20))
			},
			want: "rows[*] (list of 20, +1 a step)",
		},
		"a minority": {
			stage: func(s scene) { s.search(20, s.held(by("recent=5", "[*]"), 5, 16, 20), s.held(unknown, 15, 1, 15)) },
			want:  "unknown: no Python object was found to hold most of it, so native code may",
		},
		"siblings": {
			stage: func(s scene) {
				s.search(21, s.held(by("m", ".q", ".seen=7", "[*]"), 7, 1, 19), s.held(by("m", ".k", ".seen=7", "[*]"), 7, 2, 20), s.held(by("m", ".v", ".seen=7", "[*]"), 7, 3, 21))
			},
			want: "m.*.seen[*] (list of 7)",
		},
		"two": {
			stage: func(s scene) {
				s.search(20, s.held(by("odd=11", "[*]"), 11, 1, 19), s.held(by("even=9", "[*]"), 9, 2, 20))
			},
			want: "odd[*] (list of 11), and by even[*] (list of 9)",
		},
		"many under one": {
			stage: func(s scene) {
				var holdings []record.Holding
				for depth := range 5 {
					holdings = append(holdings, s.held(by(append([]string{"agent", ".memory"}, strings.Split(strings.Repeat(".x ", depth)+".t", " ")...)...), 4, 1, 20))
				}
				s.search(20, holdings...)
			},
			want: "objects under agent.memory",
		},
		"a graph": {
			func(s scene) {
				graph := by("meter", ".total")
				graph.Kind = record.ByGraph
				s.search(20, s.held(graph, 20, 1, 20))
			},
			"the autograd graph behind meter.total", ".detach() on what goes into meter.total",
		},
		"a later search as the job ends": {
			stage: func(s scene) {
				s.search(20, s.held(record.Holder{Kind: record.ByCycle, Cycle: []string{"Batch", "dict"}}, 20, 1, 20))
				s.search(40)
				s.Searches = append(s.Searches, record.Search{Time: s.at(41), Failure: record.EndedFirst})
			},
			want: "nothing reachable: a cycle Batch -> dict -> Batch, waiting for the collector",
		},
		"a buffer that has filled since": {
			stage: func(s scene) {
				s.search(6, s.held(by("recent=6", "[*]"), 6, 1, 6))
				s.search(30, s.held(by("recent=8", "[*]"), 8, 23, 30), s.held(unknown, 22, 1, 22))
			},
			want: "unknown: no Python object was found to hold most of it, so native code may",
		},
		"one search that has lost a race": {
			stage: func(s scene) {
				s.search(6, s.held(by("rows=6", "[*]"), 6, 1, 6))
				s.search(30, s.held(unknown, 30, 1, 30))
			},
			want: "rows[*] (list of 6, +1 a step)",
		},
		"beside a buffer that no longer grows": {
			stage: func(s scene) {
				s.search(10, s.held(by("replay=80", "[*]"), 80, 1, 10), s.held(by("debug=10", "[*]"), 10, 1, 10))
				s.search(30, s.held(by("replay=80", "[*]"), 80, 11, 30), s.held(by("debug=30", "[*]"), 30, 1, 30))
			},
			want: "debug[*] (list of 30, about +1 a step)",
		},
		"a queue": {
			func(s scene) {
				queue := by("jobs", ".queue=20", "[*]")
				queue.Path[0].Type = "Queue"
				s.search(20, s.held(queue, 20, 1, 20))
			},
			"jobs.queue[*] (list of 20, +1 a step)", "whoever reads jobs falls behind",
		},
		"too early": {
			stage: func(s scene) { s.search(2, s.held(by("loss"), 2, 1, 2)) },
			want:  "unknown: the process ended first",
		},
		"a partial search": {
			stage: func(s scene) {
				s.search(20)
				s.Searches[0].Note = "the search ran out of time"
			},
			want: "unknown: the search ran out of time",
		},
	} {
		t.Run(name, func(t *testing.T) {
			report := analyze(t, 40, func(int) (int64, int64) { return mib, 1 }, func(j *jobtest.Job) { c.stage(scene{j}) })
			stored, err := digest.Decode(report.Job, digest.Encode(report, nil))
			if err != nil {
				t.Fatal(err)
			}
			for _, f := range []wording{worded(t, report)[0], worded(t, stored)[0]} {
				if f.Holder != c.want || !strings.Contains(f.Advice, c.advice) {
					t.Errorf("held by %q, want %q; the advice is to %s", f.Holder, c.want, f.Advice)
				}
			}
		})
	}
}

// The first search to find a deque has no pace for it, as a third of its entries have no line.
func TestDequeIsBoundedAtFirstSight(t *testing.T) {
	for length, want := range map[int]diagnose.Kind{30: diagnose.Bounded, 900: diagnose.Leak} {
		buffer := by(fmt.Sprint("buffer=", length), "[*]")
		buffer.Path[0].Container, buffer.Path[0].Limit = "deque", 1000
		report := analyze(t, 40, func(int) (int64, int64) { return mib, 1 }, func(j *jobtest.Job) {
			scene{j}.search(20, scene{j}.held(buffer, 20, 1, 20))
		})
		if got := report.Findings[0].Kind; got != want {
			t.Errorf("a deque of %d is %s, want %s", length, got, want)
		}
	}
}

func TestInventory(t *testing.T) {
	container := func(entries int64, links ...string) record.ContainerSize {
		return record.ContainerSize{Holder: by(links...), Entries: entries, Bytes: 100 * entries, Types: []string{"float"}}
	}
	tensors := func(role record.Role, bytes int64, links ...string) record.Holding {
		return record.Holding{Holder: by(links...), Pool: jobtest.Pool, Role: role, Bytes: bytes, Blocks: 2, Shares: []record.Share{{Bytes: bytes / 2}}}
	}
	inv := analysis.TakeInventory([]record.Search{
		{
			Time: time.Unix(1, 0), Holdings: []record.Holding{tensors(record.Parameter, 64*mib, "model"), tensors(record.OtherRole, mib, "rows=1", "[*]")},
			Containers: []record.ContainerSize{container(900_000, "dataset=900000"), container(10_000, "log=10000"), container(9_000, "log=10000", "[*]=9")},
		},
		{
			Time: time.Unix(2, 0), Thorough: true, Holdings: []record.Holding{tensors(record.Parameter, 64*mib, "model"), tensors(record.OtherRole, 4*mib, "rows=4", "[*]")},
			Containers: []record.ContainerSize{container(900_000, "dataset=900000"), container(50_000, "sympy", ".cache=50000"), container(30_000, "log=30000"), container(27_000, "log=30000", "[*]=9")},
		},
		{Time: time.Unix(3, 0), Failure: record.EndedFirst},
	})
	var out bytes.Buffer
	check(t, json.WriteInventory(&out, new(record.Process), inv))
	var shown struct{ Holders struct{ Items []wording } }
	check(t, stdjson.Unmarshal(out.Bytes(), &shown))
	var got []string
	for i, item := range inv.Items {
		got = append(got, fmt.Sprintf("%s %d %+d %d", shown.Holders.Items[i].Holder, item.Bytes, item.Growth, item.Unseen))
	}
	// The library's cache is not known to have grown.
	want := "2 parameters under model 67108864 +0 33554432|rows[*] (list of 4, +3) 4194304 +3145728 2097152|log (list of 30,000, +20,000; mostly float) 3000000 +2000000 0"
	if strings.Join(got, "|") != want {
		t.Errorf("the items are %q", got)
	}
	if len(inv.Roles) != 2 || inv.Roles[0].Role != record.Parameter || inv.Roles[1].Bytes != 4*mib {
		t.Errorf("the roles are %+v", inv.Roles)
	}
}
