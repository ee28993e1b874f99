package pickle

import (
	"bytes"
	"fmt"
	"math"
	"os/exec"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// reader fails unless Python reads what it should, from opcodes that PyTorch's viewer has.
const reader = `
import pickle, pickletools, sys
data = sys.stdin.buffer.read()
viewer = """APPEND APPENDS BINFLOAT BINGET BININT BININT1 BININT2 BINPUT BINUNICODE DICT EMPTY_DICT EMPTY_LIST EMPTY_TUPLE FRAME LIST
LONG1 LONG_BINGET LONG_BINPUT MARK MEMOIZE NEWFALSE NEWTRUE NONE PROTO SETITEM SETITEMS SHORT_BINUNICODE STOP TUPLE TUPLE1 TUPLE2 TUPLE3"""
unknown = {op.name for op, _, _ in pickletools.genops(data)} - set(viewer.split())
assert not unknown, unknown
got, want = pickle.loads(data), {
    "numbers": [0, 255, 256, -1, 2**31 - 1, 2**31, -2**31, -2**31 - 1, 2**63 - 1, -2**63, 2**63, 2**64 - 1],
    "flags": (True, False), "empty": [[], {}, (), ""], "text": ["é\n", "a?b", "a?b"],
    "names": [str(n % 1500) for n in range(3001)], "large": {n: -n for n in range(1001)},
}
assert repr(got) == repr(want), got
`

func TestPythonReadsIt(t *testing.T) {
	var names List
	var large Dict
	for n := range 3001 {
		names = append(names, fmt.Sprint(n%1500))
	}
	for n := range 1001 {
		large = append(large, n, -n)
	}
	cmd := exec.Command(testenv.Program(t, "python3"), "-c", reader)
	cmd.Stdin = bytes.NewReader(Marshal(Dict{
		"numbers", List{
			0, 255, 256, -1, math.MaxInt32, math.MaxInt32 + 1, math.MinInt32, math.MinInt32 - 1,
			uint64(math.MaxInt64), int64(math.MinInt64), uint64(math.MaxInt64 + 1), uint64(math.MaxUint64),
		},
		"flags", Tuple{true, false}, "empty", List{List{}, Dict{}, Tuple{}, ""}, "text", List{"é\n", "a\xffb", "a\xffb"},
		"names", names, "large", large,
	}))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %.2000s", err, out)
	}
}
