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
