package rules_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

func TestParsePattern(t *testing.T) {
	for text, want := range map[string]rules.Pattern{
		"train":                     {Function: "train"},
		"a/b.py:Worker.train":       {File: "a/b.py", Function: "Worker.train"},
		"./b.py:f.<locals>.g":       {File: "b.py", Function: "f.<locals>.g"},
		"vendor/:*":                 {File: "vendor/", Function: "*"},
		"run:1/b.py:train":          {File: "run:1/b.py", Function: "train"},
		"app::Model::fit":           {Function: "app::Model::fit"},
		"libapp.so:app::Model::fit": {File: "libapp.so", Function: "app::Model::fit"},
	} {
		got, err := rules.ParsePattern(text)
		if err != nil || got != want {
			t.Errorf("%q gives %#v, %v; want %#v", text, got, err, want)
		}
		if again, err := rules.ParsePattern(got.String()); err != nil || again != got {
			t.Errorf("%q is printed as %q, which gives %#v, %v", text, got, again, err)
		}
	}
}

func TestParsePatternErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "names no function",
		"worker.py:":       "names no function",
		":train":           "before the colon",
		"worker.py:811":    "line number",
		"worker.py::train": "one colon",
		"worker.py":        "names a file",
		"app/worker":       "names a file",
		"train()":          "no function can be called",
		"train|fit":        "no function can be called",
		"def train":        "no function can be called",
		"train[":           "unclosed",
		"worker[.py:train": "unclosed",
		`train\`:           "stray",
	} {
		if _, err := rules.ParsePattern(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestMatches(t *testing.T) {
	const file = "/app/policy/workers/worker.py"
	for name, test := range map[string]struct {
		function record.Function
		yes, no  string
	}{
		"method": {
			record.Function{File: file, Name: "Worker.train"},
			"train Worker.train *.train Worker.* tr* *ain [st]rain *",
			"rain Train Worker Other.train orker.train train_step",
		},
		"closure": {
			record.Function{File: file, Name: "Worker.train.<locals>.loss"},
			"loss train.<locals>.loss Worker.*",
			"train Worker.train train.loss",
		},
		"file": {
			record.Function{File: file, Name: "train"},
			"worker.py:train workers/worker.py:train policy/*/w*.py:train " + file + ":train",
			"orker.py:train policy/worker.py:train app/*.py:train /worker.py:train worker.py:Worker.train",
		},
		"folder": {
			record.Function{File: file, Name: "train"},
			"workers/:train policy/:* app/policy/:train /app/:train pol*/:train",
			"olicy/:train app/workers/:train worker.py/:train /policy/:train policy:train policy/:fit",
		},
		"relative file": {
			record.Function{File: "policy/worker.py", Name: "train"},
			"worker.py:train policy/worker.py:train policy/:train",
			"app/policy/worker.py:train app/:train",
		},
		"unqualified": {
			record.Function{File: file, Name: "train", Unqualified: true},
			"train Worker.train Other.train worker.py:Worker.tr* f.<locals>.train * policy/:*",
			"Worker.* worker.py:Worker.* Worker.fit other.py:Worker.train",
		},
		"native": {
			record.Function{Kind: record.NativeCode, File: "/src/model.cc", Module: "/lib/libapp.so", Name: "app::Model::fit"},
			"fit Model::fit app::Model::fit app::* model.cc:fit libapp.so:Model::fit src/:*",
			"it odel::fit Model Model.fit other.cc:fit libc.so:fit",
		},
		"native without debug data": {
			record.Function{Kind: record.NativeCode, Module: "/lib/libapp.so", Name: "fit"},
			"fit libapp.so:fit lib/:fit",
			"model.cc:fit src/:fit app::fit",
		},
		"range": {record.Function{Kind: record.Range, Name: "train"}, "", "train *"},
		"mark":  {record.Function{Kind: record.Mark, Name: "train"}, "", "train *"},
	} {
		t.Run(name, func(t *testing.T) {
			for want, patterns := range map[bool]string{true: test.yes, false: test.no} {
				for text := range strings.FieldsSeq(patterns) {
					pattern, err := rules.ParsePattern(text)
					if err != nil {
						t.Errorf("%s: %v", text, err)
					} else if got := pattern.Matches(&test.function); got != want {
						t.Errorf("%s matches: %t, want %t", text, got, want)
					}
				}
			}
		})
	}
}
