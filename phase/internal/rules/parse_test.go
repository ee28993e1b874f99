package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/phase/internal/rules"
)

// describe lists a set's rules, each after its line number.
func describe(set *rules.Set) (lines []string) {
	for _, rule := range set.Rules {
		lines = append(lines, fmt.Sprint(rule.Line, " ", rule))
	}
	return lines
}

func TestParseKinds(t *testing.T) {
	want := []string{
		"1 phase train/loss = worker.py:Worker.loss",
		"2 step = train",
		"3 update = optim.py:*step",
		"4 tick = engine::poll",
		"5 library = vendor/:*",
		"6 worker = pool.py:work",
		"7 phase ref = worker.py:loss assigning ref_*",
	}
	var text strings.Builder
	for _, line := range want {
		text.WriteString(line[2:] + "\n")
	}
	set, err := rules.Parse("my.rules", text.String())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, describe(set)); diff != "" {
		t.Error(diff)
	}
	for _, rule := range set.Rules {
		if rule.Set != set {
			t.Errorf("%v does not know its set", rule)
		}
	}
}

func TestParseSpellings(t *testing.T) {
	want := []string{"2 phase rollout = worker.py:generate", "3 step = train"}
	for name, text := range map[string]string{
		"no last newline": "\nphase rollout = worker.py:generate\nstep = train",
		"CRLF":            "\r\nphase rollout = worker.py:generate\r\nstep = train\r\n",
		"CR":              "\rphase rollout = worker.py:generate\rstep = train\r",
		"tabs":            "\t\n\tphase\trollout\t=\tworker.py:generate\t\nstep\t=\ttrain\n",
		"no spaces":       "\nphase rollout=worker.py:generate\nstep=train\n",
		"many spaces":     " \n  phase  rollout  =  worker.py : generate \nstep = train \n",
		"no-break spaces": "\nphase\u00a0rollout\u00a0=\u00a0worker.py:generate\nstep = train\n",
		"capitals":        "\nPhase rollout = worker.py:generate\nSTEP = train\n",
		"quotes":          "\nphase 'rollout' = \"worker.py:generate\"\nstep = ' train '\n",
		"curled quotes":   "\nphase ‘rollout’ = “worker.py:generate”\nstep = train\n",
		"comments":        "# step = no\nphase rollout = worker.py:generate # a = b\nstep = train#\n  # end",
		"relative path":   "\nphase rollout = ./worker.py:generate\nstep = train\n",
	} {
		t.Run(name, func(t *testing.T) {
			set, err := rules.Parse("my.rules", text)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, describe(set)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestParseName(t *testing.T) {
	for text, want := range map[string]string{
		"step = train":                           "my.rules",
		"framework = My Trainer\nstep = train":   "My Trainer",
		"step = train\nframework = 'My Trainer'": "My Trainer",
	} {
		if set, err := rules.Parse("my.rules", text); err != nil || set.Name != want {
			t.Errorf("%q gives %+v, %v; want the name %q", text, set, err, want)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for line, want := range map[string]string{
		"worker.py:generate":           "is no rule",
		"= generate":                   "is no rule",
		"rollout = generate":           `"rollout" is no kind of rule`,
		"framework mine = generate":    "no kind of rule",
		"phase = generate":             "lacks a name",
		"phase a//b = generate":        "lacks a name",
		"phase a/ = generate":          "lacks a name",
		"phase a\x1bb = generate":      "name",
		"step one = train":             "a step rule has no name",
		"step = train assigning x":     "only a phase can be one statement",
		"phase a = train assigning":    "one local variable",
		"phase a = f assigning x y":    "one local variable",
		"phase a = f assigning self.x": "one local variable",
		"phase a = f assigning [x":     "unclosed [",
		"step =":                       "names no function",
		"step = # train":               "names no function",
		"step = worker.py:811":         `pattern "worker.py:811": it ends in a line number`,
		"step = a = b":                 "no function can be called",
	} {
		_, err := rules.Parse("my.rules", "# Mine.\r\nstep = train\r\n"+line+"\r\n")
		if err == nil || !strings.HasPrefix(err.Error(), "my.rules:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want my.rules:3 and %q", line, err, want)
		}
	}
}

func TestParseNoRules(t *testing.T) {
	for _, text := range []string{"", "\n\n", "# step = train\n", "framework = Mine\n"} {
		if _, err := rules.Parse("my.rules", text); err == nil || !strings.HasPrefix(err.Error(), "my.rules has no rules") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

// The wrong file, such as a recording, must not flood the terminal or control it.
func TestParseGarbage(t *testing.T) {
	_, err := rules.Parse("my.rules", strings.Repeat(strings.Repeat("\x1b\xff", 1000)+"\n", 100))
	if err == nil {
		t.Fatal("no error")
	}
	lines := strings.Split(err.Error(), "\n")
	if len(lines) != 5 {
		t.Errorf("%d errors, want the first 5", len(lines))
	}
	for i, line := range lines {
		if !strings.HasPrefix(line, fmt.Sprintf("my.rules:%d: ", i+1)) || len(line) > 400 || strings.Contains(line, "\x1b") {
			t.Errorf("error %d is %q", i+1, line)
		}
	}
}
