package holders

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestShapesAndModules(t *testing.T) {
	for name, torch := range cpuBuilds() {
		t.Run(name, func(t *testing.T) { testShapesAndModules(t, torch(t)) })
	}
}

func testShapesAndModules(t *testing.T, torch testenv.Torch) {
	s := start(t, torch, "modules.py")
	s.target.Blocks, s.target.Late, s.target.Thorough = nil, true, false
	got := make(map[string]int64)
	for _, g := range s.search(t).Tensors {
		got[strings.TrimSpace(fmt.Sprintln(g.Shape, g.Holder.Expression(), g.SavedBy, g.Module))] = g.Blocks
		if g.Holder.Expression() == "sliced" {
			t.Errorf("a slice has given its block the shape %v", g.Shape)
		}
	}
	wantSizes(t, got, map[string]int64{
		"[2, 3, 4, 5, 6, 7, 8] float16 deep":                         1,
		"[40, 16] float32 model.layers[*].mlp.up.weight":             2,
		"[64, 40] float32 loss MmBackward0 model.layers[*].mlp.down": 2,
		"[64, 101] float32 loss SinBackward0 model.layers[*].mlp":    2,
		"[64, 102] float32 loss SinBackward0 model.layers[*]":        2,
		"[64, 103] float32 loss SinBackward0 model":                  1,
		// The head's weight is the embedding's, whose path would name the wrong module.
		"[64, 16] float32 loss MmBackward0":   1,
		"[64, 104] float32 loss SinBackward0": 1,
		"[64, 105] float32 loss SinBackward0": 1,
	})
}
