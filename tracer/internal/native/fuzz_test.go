package native

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func FuzzModule(f *testing.F) {
	sound := compile(f, "scopes.cc", "-gdwarf-4")
	offsets := open(f, sound).Functions(func(string) bool { return true })
	testenv.FuzzFile(f, sound, func(t *testing.T, path string) { exercise(open(t, path), offsets, under(t.TempDir())) })
}

func FuzzSymbol(f *testing.F) {
	for _, seed := range []string{"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm.cold", "_RNvCs1234_7mycrate3foo", "_Z1f" + strings.Repeat("PS_", 2000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		testenv.Bounded(t, func() {
			if name := readable(symbol); len(name) > 1<<16 {
				t.Errorf("the name has %d bytes", len(name))
			}
		})
	})
}
