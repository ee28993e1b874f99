package elfprobe

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFirstEmulated(t *testing.T) {
	const none = -1
	for _, tt := range []struct {
		name, code string
		args, want int
	}{
		{"push first", "4156 c3", 5, 0},
		{"endbr64, push", "f30f1efa 55 c3", 5, 4},
		{"load of rax, push", "488b0559340f00 4156 c3", 5, 7},
		{"test, jcc", "4885ff 7401 c3 c3", 1, 3},
		{"sub rsp, call", "4883ec08 e800010000 c3", 2, 4},
		{"argument overwritten", "bf02000000 55 c3", 1, none},
		{"unneeded argument overwritten", "31f6 55 c3", 1, 2},
		{"indirect jump", "ff2500000000 55", 1, none},
		{"push of memory is single-stepped", "ff37 c3", 1, none},
		{"head of a loop", "31c0 55 5d ebfc", 1, none},
		{"truncated", "48", 1, none},
	} {
		t.Run(tt.name, func(t *testing.T) {
			code, err := hex.DecodeString(strings.ReplaceAll(tt.code, " ", ""))
			if err != nil {
				t.Fatal(err)
			}
			got, ok := firstEmulated(code, tt.args)
			if !ok {
				got = none
			}
			if got != tt.want {
				t.Errorf("offset = %d, want %d", got, tt.want)
			}
		})
	}
}

func TestOpenRefusesOtherFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libc10.so")
	if err := os.WriteFile(path, []byte("\x7fELF and then nonsense"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path); err == nil {
		t.Error("opened a damaged file")
	}
}

func TestPlaceWithReturn(t *testing.T) {
	f := openFunctions(t)
	// The offsets are from the function's start.
	for name, want := range map[string]struct{ entry, withReturn Placement }{
		"pushes":       {Placement{4, true}, Placement{4, true}},
		"tests":        {Placement{3, true}, Placement{3, true}},
		"spills":       {Placement{5, true}, Placement{5, true}},
		"makes_room":   {Placement{4, true}, Placement{}},
		"aligns":       {Placement{9, true}, Placement{}},
		"only_returns": {},
	} {
		function, ok := f.Lookup(name)
		if !ok {
			t.Fatalf("%s is not found", name)
		}
		entry, withReturn := f.Place(function, 2), f.PlaceWithReturn(function, 2)
		entry.Offset -= function.Offset
		withReturn.Offset -= function.Offset
		if entry != want.entry || withReturn != want.withReturn {
			t.Errorf("%s is probed at %+v, and with its return at %+v; want %+v", name, entry, withReturn, want)
		}
	}
}
