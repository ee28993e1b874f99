package native

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func under(root string) Opener {
	return func(path string) (*os.File, error) { return os.Open(filepath.Join(root, path)) }
}

func TestDebugFile(t *testing.T) {
	const byID = "usr/lib/debug/.build-id/01/23456789.debug"
	type build struct {
		stripped string
		debug    []byte
		offsets  []uint64
		want     []Symbol
	}
	split := func(id string) build {
		path, dir := compile(t, "calls.c", "-Wl,--build-id="+id), t.TempDir()
		stripped, debug := filepath.Join(dir, "job"), filepath.Join(dir, "job.debug")
		run(t, "objcopy", "--only-keep-debug", path, debug)
		run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+debug, path, stripped)
		offsets := openReference(t, path).offsets(t, "outer")
		return build{stripped, read(t, debug), offsets, deepest(open(t, path), offsets, nil)}
	}
	withID, noID := split("0x0123456789"), split("none")

	put := func(t *testing.T, path string, debug []byte) { write(t, path, debug) }
	for _, c := range []struct {
		name  string
		build build
		place string
		put   func(t *testing.T, path string, debug []byte)
		found bool
	}{
		{"by build ID", withID, byID, put, true},
		{"beside", noID, "opt/job.debug", put, true},
		{"in .debug", noID, "opt/.debug/job.debug", put, true},
		{"in the debug tree", withID, "usr/lib/debug/opt/job.debug", put, true},
		{"other build ID", withID, byID, func(t *testing.T, path string, _ []byte) {
			write(t, path, noID.debug)
		}, false},
		{"other checksum", noID, "opt/job.debug", func(t *testing.T, path string, debug []byte) {
			write(t, path, []byte(string(debug)+"more"))
		}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			c.put(t, filepath.Join(root, c.place), c.build.debug)
			m := openAs(t, c.build.stripped, "/opt/job")

			// What a process that is gone could not tell must not be held against the next.
			for _, gone := range []Opener{nil, func(string) (*os.File, error) { return nil, os.ErrProcessDone }} {
				if got := deepest(m, c.build.offsets, gone); got != nil {
					t.Errorf("without a root: got %v", got)
				}
			}
			var want []Symbol
			if c.found {
				want = c.build.want
			}
			if diff := cmp.Diff(want, deepest(m, c.build.offsets, under(root))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
