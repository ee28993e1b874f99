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
		{"in a function that was seen", ".last", "Rotary.forward:15 main:19", []*record.Stack{training}},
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

				if got := inferredPlaces(holding.Shares[0].Stack); got != c.want {
					t.Errorf("the stack is %q, want %q", got, c.want)
				}
			})
		})
	}
}

const copyingCode = `class Trainer:
    def __init__(self):
        self.model = build()
        self.steps, self.ema = 0, None

    def start_ema(self):
        self.ema = copy.deepcopy(self.model)
        self.log = []

    def checkpoint(self):
        self.start_ema()

    def fit(self):
        best = None
        while True:
            self.step(best=1)
            if improved(): best = clone(self.model)
            self.checkpoint()

def other():
    best = 3

trainer = Trainer()
trainer.fit()
saved = weights.clone()
alias = logits.detach()
`

func TestSetterOfANewHolder(t *testing.T) {
	frame := func(name string, line int) record.Frame {
		return record.Frame{Function: &record.Function{File: "/app/train.py", Name: name}, Line: line}
	}
	training := &record.Stack{Frames: []record.Frame{frame("Trainer.fit", 16), frame("<module>", 24)}}
	holding := func(scope string, links ...string) record.Holding {
		h := record.Holding{Holder: record.Holder{Kind: record.ByReference, Scope: scope}, Pool: record.CUDATensor.On(0), Role: record.Parameter}
		for _, link := range links {
			h.Path = append(h.Path, record.Link{Text: link})
		}
		return h
	}
	model := holding("", "trainer", ".model", ".weight")
	for _, c := range []struct {
		name, want string
		holding    record.Holding
	}{
		{"two calls from what was seen", "start_ema:7 checkpoint:11 Trainer.fit:18 <module>:24", holding("", "trainer", ".ema", ".weight")},
		{"a local", "Trainer.fit:17 <module>:24", holding(record.LocalOf("Trainer.fit"), "best", "[*]")},
		{"a global", "<module>:25", holding("", "saved", "[*]")},
		{"a list that another line fills", "", holding("", "trainer", ".log", "[*]")},
		{"another name for a tensor", "", holding("", "alias")},
		{"an old holder", "", model},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cache := New(func(*record.Process, string) (string, error) { return copyingCode, nil })
				cache.Prefetch(&record.Update{Process: record.Process{Python: "3.12.0"}, Intervals: []record.Interval{{Stack: training}}})
				synctest.Wait()
				searches := []record.Search{{Holdings: []record.Holding{model, holding(record.LocalOf("Trainer.fit"), "loss")}}, {Holdings: []record.Holding{c.holding}}}
				cache.InferLines(searches)
				if got := inferredPlaces(searches[1].Holdings[0].Setter); got != c.want {
					t.Errorf("the setter is %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestPositionOfALine(t *testing.T) {
	const code = "def f():\n  a()\n  for x in y:\n    b()\n\n    while z:\n      c()\n    d()\n  e()\n"
	function := &record.Function{Loops: []record.Loop{{First: 10, Last: 50, Line: 3}, {First: 20, Last: 30, Line: 6}}}
	for line, want := range map[int]int{2: 0, 4: 10, 7: 20, 8: 31, 9: 51} {
		if got := positionOf(line, function, code); got != want {
			t.Errorf("line %d is at %d, want %d", line, got, want)
		}
	}
}

func inferredPlaces(stack *record.Stack) string {
	var places []string
	if stack.Inferred() {
		for _, f := range stack.Calls() {
			places = append(places, fmt.Sprintf("%s:%d", f.Function.Name, f.Line))
		}
	}
	return strings.Join(places, " ")
}
