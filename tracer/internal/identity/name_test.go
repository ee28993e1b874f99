package identity

import (
	"strings"
	"testing"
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
		{[]string{"ray::Worker.train --token secret"}, "ray::Worker"},
		{[]string{"ray::Worker"}, "ray::Worker"},
		{[]string{"ray::score()"}, "ray::score"},
		{[]string{"VLLM::Worker_TP1"}, "VLLM::Worker_TP1"},
		{[]string{strings.Repeat("x", 4000)}, strings.Repeat("x", maxName)},
		{[]string{"a\xffb"}, "a?b"},
		{nil, ""},
		{[]string{"worker --key /keys/secret"}, "worker"},
	} {
		if got := CommandName(test.argv); got != test.want {
			t.Errorf("CommandName(%q) = %q, want %q", test.argv, got, test.want)
		}
	}
}
