package sourcecache

import (
	"testing"

	"github.com/memphase/memphase/record"
)

func TestNoGradAround(t *testing.T) {
	const code = `def evaluate():
    with torch.no_grad():
        for batch in loader:

            scores.append(model(batch))
    return model(last)

@torch.inference_mode()
@timed
def predict():
    return model(batch)

def train():
    model(batch)
`
	for line, want := range map[int]int{5: 2, 6: 0, 11: 8, 14: 0} {
		source, found := noGradAround(record.Frame{Function: &record.Function{}, Line: line}, code)
		if found != (want > 0) || found && source.Line != want {
			t.Errorf("line %d is under line %d (%v), want %d", line, source.Line, found, want)
		}
	}
}
