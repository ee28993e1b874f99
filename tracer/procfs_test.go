package tracer

import (
	"testing"

	"github.com/memphase/memphase/record"
)

func TestCommandName(t *testing.T) {
	for _, test := range []struct {
		argv []string
		want string
	}{
		{[]string{"/usr/bin/torchrun", "--token", "secret"}, "torchrun"},
		{[]string{"python"}, "python"},
		{[]string{"/venv/bin/python3.12", "/app/train.py", "--token", "secret"}, "python3.12 train.py"},
		{[]string{"python", "-u", "-OO", "train.py"}, "python train.py"},
		{[]string{"python", "-m", "app.train", "secret"}, "python app.train"},
		{[]string{"python", "-mapp.train", "secret"}, "python app.train"},
		{[]string{"python", "-W", "ignore", "-X", "dev", "train.py"}, "python train.py"},
		{[]string{"python", "-Wonce", "-Xtracemalloc", "train.py"}, "python train.py"},
		{[]string{"python", "-c", "login('secret')"}, "python"},
		{[]string{"python", "-uc", "login('secret')"}, "python"},
		{[]string{"python", "-", "secret"}, "python"},
		{[]string{"python", "-W"}, "python"},
		{[]string{"ray::Worker.train --token secret"}, "ray::Worker.train"},
		{[]string{"worker --key /keys/secret"}, "worker"},
	} {
		if got := CommandName(test.argv); got != test.want {
			t.Errorf("CommandName(%q) = %q, want %q", test.argv, got, test.want)
		}
	}
}

func TestRankIn(t *testing.T) {
	for _, test := range []struct {
		environment []string
		want        int
	}{
		{nil, record.NoRank},
		{[]string{"HOME=/", "RANK=0"}, 0},
		{[]string{"LOCAL_RANK=1", "RANKS=8"}, record.NoRank},
		{[]string{"SLURM_PROCID=1", "OMPI_COMM_WORLD_RANK=2", "RANK=3"}, 3},
		{[]string{"SLURM_PROCID=1", "OMPI_COMM_WORLD_RANK=2"}, 2},
		{[]string{"RANK=-1", "SLURM_PROCID=1"}, 1},
		{[]string{"RANK=", "SLURM_PROCID=first"}, record.NoRank},
	} {
		if got := rankIn(test.environment); got != test.want {
			t.Errorf("rankIn(%q) = %d, want %d", test.environment, got, test.want)
		}
	}
}
