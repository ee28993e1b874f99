package accuracy_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// A script is the source of an example.
type script struct {
	path  string
	lines []string
}

func readScript(t *testing.T, name string) script {
	path := filepath.Join(testenv.Root(t), "examples", name)
	source, err := os.ReadFile(path)
	check(t, err)
	return script{path, strings.Split(string(source), "\n")}
}

// disguise copies the script and its neighbours into a folder, with random names for its file,
// functions and classes. It returns the copy's path, and what turns those names back.
func (s script) disguise(t *testing.T, dir string, random *rand.Rand) (string, *strings.Replacer) {
	dir = filepath.Join(dir, "src")
	check(t, os.CopyFS(dir, os.DirFS(filepath.Dir(s.path))))
	// Before 3.12, the positions of names in f-strings are wrong.
	cmd := exec.CommandContext(interrupted, testenv.Python(t, "3.12"), "testdata/disguise.py",
		filepath.Join(dir, filepath.Base(s.path)), fmt.Sprint(random.Uint64()))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	check(t, err)

	var renamed struct {
		File  string
		Names map[string]string
	}
	check(t, json.Unmarshal(out, &renamed))
	pairs := []string{renamed.File, filepath.Base(s.path)}
	for old, name := range renamed.Names {
		pairs = append(pairs, name, old)
	}
	return filepath.Join(dir, renamed.File), strings.NewReplacer(pairs...)
}

func TestDisguise(t *testing.T) {
	const source = `class Model:
    def train(self, *, mode): return mode
def train(model): return model.train(mode="é") + describe(sort=1)
def describe(**options): return f"{Model.__doc__} {sorted(options)}"
def sort(): pass
def main(): print(train(Model()))
main()
`
	original := script{path: filepath.Join(t.TempDir(), "job.py")}
	check(t, os.WriteFile(original.path, []byte(source), 0o644))
	path, restore := original.disguise(t, t.TempDir(), rand.New(rand.NewPCG(1, 2)))
	copied, err := os.ReadFile(path)
	check(t, err)

	for _, name := range []string{"job.py", "Model", "\ndef train", "describe", "def sort"} {
		if strings.Contains(filepath.Base(path)+string(copied), name) {
			t.Errorf("%q is still in %s:\n%s", name, path, copied)
		}
	}
	if got := restore.Replace(filepath.Base(path) + string(copied)); got != "job.py"+source {
		t.Errorf("with its names restored, the copy is:\n%s", got)
	}
	if out, err := exec.Command(testenv.Python(t, "3.12"), path).CombinedOutput(); string(out) != "éNone ['sort']\n" {
		t.Errorf("the copy printed %q: %v", out, err)
	}
}
