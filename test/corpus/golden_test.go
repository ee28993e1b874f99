package corpus_test

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/test/corpus"
)

var update = flag.Bool("update", false, "write the golden files, instead of comparing with them")

// maxPlainJSON is the size above which a golden file of JSON is kept compressed, as NAME.json.xz.
const maxPlainJSON = 256 << 10

func readGolden(name string) ([]byte, error) {
	path := filepath.Join("testdata", name)
	if content, err := corpus.ReadXZ(path + ".xz"); !errors.Is(err, os.ErrNotExist) {
		return content, err
	}
	return os.ReadFile(path)
}

func writeGolden(name string, content []byte) error {
	path := filepath.Join("testdata", name)
	if filepath.Ext(name) == ".json" && len(content) > maxPlainJSON {
		return errors.Join(corpus.WriteXZ(path+".xz", content), os.RemoveAll(path))
	}
	return errors.Join(os.WriteFile(path, content, 0o644), os.RemoveAll(path+".xz"))
}

func compare(t *testing.T, name, got string) {
	t.Helper()
	want, err := readGolden(name)
	switch {
	case err != nil && !errors.Is(err, os.ErrNotExist):
		t.Fatalf("%s: %v", name, err)
	case got == string(want):
	case *update:
		if err := writeGolden(name, []byte(got)); err != nil {
			t.Fatal(err)
		}
	default:
		diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n"))
		t.Errorf("the report differs from %s; if that is meant, run go test ./test/corpus -update (-want +got):\n%s", name, diff)
	}
}
