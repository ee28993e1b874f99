package sourcecache

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/memphase/memphase/record"
)

const settingCode = `class Rotary:
    def __init__(self):
        self.table: Tensor | None = None
        self.scale = ones(1)

    def extend(
        self, length
    ):
        if self.table == None:  # self.table = later
            self.table = arange(length)
        self.mask = ones(length)

    def forward(self, x):
        self.mask = zeros(1)
        self.last = x
        return x + self.extend(len(x))

def main():
    train(model)
    evaluate(model)
`

func TestLineIsInferredFromTheHolder(t *testing.T) {
	frame := func(name string, line int) record.Frame {
		return record.Frame{Function: &record.Function{File: "/app/train.py", Name: name}, Line: line}
	}
	training := &record.Stack{Frames: []record.Frame{frame("Rotary.forward", 16), frame("main", 19)}}
	evaluating := &record.Stack{Frames: []record.Frame{frame("Rotary.forward", 16), frame("main", 20)}}
	for _, c := range []struct {
		name, attribute, want string
		seen                  []*record.Stack
	}{
		{"under a line that calls its function", ".table", "extend:10 Rotary.forward:16 main:19", []*record.Stack{training}},
		{"in a function that was seen", ".last", "forward:15 main:19", []*record.Stack{training}},
		{"reached in two ways", ".table", "", []*record.Stack{training, evaluating}},
		{"set on two lines", ".mask", "", []*record.Stack{training}},
		{"in a function that was not seen", ".scale", "", []*record.Stack{training}},
		{"never set", ".weight", "", []*record.Stack{training}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cache := New(func(*record.Process, string) (string, error) { return settingCode, nil })
				for _, stack := range c.seen {
					cache.Prefetch(&record.Update{Process: record.Process{Python: "3.12.0"}, Intervals: []record.Interval{{Stack: stack}}})
				}
				synctest.Wait()
				holding := record.Holding{
					Holder: record.Holder{Kind: record.ByReference, Path: []record.Link{{Text: "model"}, {Text: c.attribute}}},
					Pool:   record.CUDATensor.On(0), Role: record.OtherRole, Shares: []record.Share{{Bytes: 512, Blocks: 1}},
				}
				cache.InferLines([]record.Search{{Holdings: []record.Holding{holding}}})

				var places []string
				if stack := holding.Shares[0].Stack; stack.Inferred() {
					for _, f := range stack.Calls() {
						places = append(places, fmt.Sprintf("%s:%d", f.Function.Name, f.Line))
					}
				}
				if got := strings.Join(places, " "); got != c.want {
					t.Errorf("the stack is %q, want %q", got, c.want)
				}
			})
		})
	}
}
