package recordings_test

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/pprof"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/exporter/top"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

var forgeable = [][2]string{
	{"intervals", "start_ns"}, {"intervals", "cause"}, {"intervals", "number"}, {"intervals", "thread"}, {"intervals", "stack"},
	{"usage", "live"}, {"usage", "peak"}, {"usage", "allocated"}, {"usage", "pool"}, {"changes", "bytes"}, {"changes", "blocks"}, {"changes", "pool"},
	{"frames", "position"}, {"frames", "line"}, {"frames", "function"}, {"functions", "kind"}, {"loops", "first"}, {"loops", "last"}, {"pools", "device"},
	{"processes", "start_ns"}, {"processes", "end_ns"}, {"processes", "rank"}, {"processes", "parent"}, {"processes", "pid"},
	{"readings", "time_ns"}, {"readings", "total"}, {"readings", "device"}, {"snapshots", "time_ns"}, {"searches", "time_ns"},
}

// Damage to its bytes mostly gets a file refused. These are sound as databases, and make no sense.
func FuzzForgedRecording(f *testing.F) {
	for column := range testenv.Repeats(len(forgeable)) {
		f.Add(uint(column), uint8(column), []int64{-1, math.MaxInt64, math.MinInt64, 4}[column%4])
	}
	f.Fuzz(func(t *testing.T, column uint, every uint8, value int64) {
		data, err := os.ReadFile(filepath.Join(testenv.Root(t), fmt.Sprintf("test/e2e/testdata/version%d.db", 3+every%2)))
		path := filepath.Join(t.TempDir(), "forged.db")
		if err = errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
			t.Fatal(err)
		}
		db, err := sql.Open("sqlite", path)
		if err == nil {
			names := forgeable[column%uint(len(forgeable))]
			_, err = db.Exec(fmt.Sprintf("UPDATE %s SET %s = ? WHERE (rowid - 1) %% ? = 0", names[0], names[1]), value, 1+every/2)
		}
		if err = errors.Join(err, db.Close()); err != nil {
			t.Fatal(err)
		}
		testenv.Bounded(t, func() { showInEveryView(t, path) })
	})
}

func showInEveryView(t *testing.T, path string) {
	rules := func(*record.Job) (*phase.Rules, error) { return phase.NewRules(nil, "") }
	set, err := recordings.Open([]string{path}, "")
	if err != nil {
		return
	}
	whole, err := set.Analysis(rules)
	if err != nil {
		return
	}
	report := whole.Report
	charted, size := html.Charted(report)
	charts, err := set.Charts(rules, report, charted, size)
	if err := errors.Join(err, text.Write(io.Discard, report), html.Write(io.Discard, report, charts), pprof.Write(io.Discard, report, charts),
		top.Write(io.Discard, top.NewState(whole))); err != nil {
		t.Error(err)
	}
	// JSON has no way to write some times and numbers, and says so.
	_ = json.Write(io.Discard, report)
}
