// Package corpus has small recordings of the examples, for tests that need no root and no PyTorch.
package corpus

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// Suffix ends the name of each recording's file.
const Suffix = ".db.xz"

func folder(t testing.TB) string {
	return filepath.Join(testenv.Root(t), "test/corpus/testdata")
}

// Names lists the recordings. The fixed twin of NAME is NAME.fixed.
func Names(t testing.TB) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(folder(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), Suffix); ok {
			names = append(names, name)
		}
	}
	return names
}

// Unpack returns the path of a copy of a recording, which lasts until the test ends.
func Unpack(t testing.TB, name string) string {
	t.Helper()
	content, err := ReadXZ(filepath.Join(folder(t), name+Suffix))
	if err != nil {
		t.Fatalf("unpack %s: %v", name, err)
	}
	path := filepath.Join(t.TempDir(), name+".db")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
