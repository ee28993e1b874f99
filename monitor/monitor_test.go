package monitor

import (
	"strings"
	"testing"
)

func TestJobName(t *testing.T) {
	for command, want := range map[string]string{
		"python3 -u train.py --token secret":          "python3 train.py",
		"env PYTHONPATH=/opt/python python ./eval.py": "python eval.py",
		"uv run python -m app.train":                  "python app.train",
		"torchrun --nproc-per-node 8 src/train.py":    "torchrun train.py",
		"./launch.sh secret":                          "launch.sh",
	} {
		if got := jobName(strings.Fields(command)); got != want {
			t.Errorf("%q is named %q, want %q", command, got, want)
		}
	}
}
