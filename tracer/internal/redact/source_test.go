package redact

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// maskings are valid Python 3.14, as TestSourceAgreesWithPython shows.
var maskings = []struct{ source, want string }{
	{`login(token="hunter")  # pw hunter`, `login(token="...")  `},
	{`rows[-1]["logprobs"] = x['input_ids'].to("cuda:0") + ""`, `rows[-1]["logprobs"] = x['input_ids'].to("cuda:0") + ""`},
	{`add({"loss": "hunter", "train/acc": 1, "sk-live": 2}, {"hunter"})`, `add({"loss": "...", "train/acc": 1, "...": 2}, {"..."})`},
	{`a["hf_QzLmAbCdEfGh"], a["SECRETuser_name"], a["x" "y"], a["x":], a[b"x"]`, `a["..."], a["..."], a["..." "..."], a["...":], a[b"..."]`},
	{`x = ["hunter"] if y in["hunter"] else f(("hunter"), lambda: "hunter")`, `x = ["..."] if y in["..."] else f(("..."), lambda: "...")`},
	{"x = y\n[\"hunter\"]", "x = y\n[\"...\"]"},
	{"if x == \"hunter\": pass", "if x == \"...\": pass"},
	{`x = "a # b" + 'c " d' + "e \" f" + "g \\"; y = 1`, `x = "..." + "..." + "..." + "..."; y = 1`},
	{`x = rb"a\"b", Rb'c\\', u"d"; y = 1`, `x = rb"...", Rb"...", u"..."; y = 1`},
	{"f(a, '''one\n\"two\" # '\nthree''', b)", "f(a, \"...\"\n\n\"...\", b)"},
	{"x = 'one\\\ntwo' + \\\n 3", "x = \"...\"\n\"...\" + \\\n 3"},
	{"# it's\nx = 1  # \"\"\"\ny = 2", "\nx = 1  \ny = 2"},
	{`x = f"a {row["hunter"]} {f"{"b"}"} c" + y`, `x = f"..." + y`},
	{`x = f"{{ {a:'>{w}} {b!r:#x} {c[1:2]} { {"}": 1}["}"] }" + y`, `x = f"..." + y`},
	{`x = f"\N{DIGIT ONE} {a}" + rf"\N{b["c"]}" + f"\{d["e"]}" + y`, `x = f"..." + rf"..." + f"..." + y`},
	{"x = f\"{a # }\" hunter\n}\" + y", "x = f\"...\"\n\"...\" + y"},
	{`x = t"{a["hunter"]}", Tr'{b['hunter']}'`, `x = t"...", Tr"..."`},
	{`x = 1 if"{"else elf`, `x = 1 if"..."else elf`},
	{`x = 4111_1111_1111_1111 + 0xDEADBEEFCAFEF00D + 17179869184 + 1e-5`, `x = ... + ... + 17179869184 + 1e-5`},
	{`f(ssn=987654321, pin=1234_5678, at=48.8583701, key=0xDEADBEEF, z=987654321j, card=4111111111110000)`, `f(ssn=..., pin=..., at=..., key=..., z=..., card=...)`},
	{`f(9999999, 50_000_000, 16777216, 10000000.0, 0x40000000, 0b11110001, 1.23456789e-5, 0.00000001)`, `f(9999999, 50_000_000, 16777216, 10000000.0, 0x40000000, 0b11110001, 1.23456789e-5, 0.00000001)`},
	{"\ufeffx = 'one\\\r\ntwo'  # a\r\ny = 1  # b\rz = 'c'", "x = \"...\"\n\"...\"  \ny = 1  \nz = \"...\""},
	{"# coding: latin-1\nx = 'caf\xe9'; caf\xe9 = 1", "\nx = \"...\"; café = 1"},
	// The second byte of this character is that of a backslash.
	{"#!/usr/bin/python\n# -*- coding: shift_jis -*-\n\x95\x5c = '\x95\x5c' + 'hunter' # '", "\n\n表 = \"...\" + \"...\" "},
	{"# vim: set fileencoding=CP936 :\n\xcb\xf0\xca\xa7 = '\x81\x5c' + 'hunter' # '", "\n损失 = \"...\" + \"...\" "},
	{"# -*- coding: iso-latin-1-dos -*-\ncaf\xe9 = 1", "\ncafé = 1"},
	{"# coding=koi8_r\n\xdb\xc1\xc7 = 1", "\nшаг = 1"},
	{"# coding: cp1251\n\xf8\xe0\xe3 = 1", "\nшаг = 1"},
	{"# coding: iso8859_15\n\xbduvre = 1", "\nœuvre = 1"},
	{"# -*- coding: utf-8-unix -*-\né = 1", "\né = 1"},
	{"x = 1\n# coding: latin-1\né = 1", "x = 1\n\né = 1"},
	{"données = 'été'", `données = "..."`},
}

func TestSource(t *testing.T) {
	for _, m := range maskings {
		if got, err := Source([]byte(m.source)); got != m.want || err != nil {
			t.Errorf("%s\n   is %s (%v)\n want %s", m.source, got, err, m.want)
		}
	}
}

func TestSourceRefusesWhatItCannotTellApart(t *testing.T) {
	for _, source := range []string{
		"x = 'hunter\ny = 1", `x = """hunter`, `x = f"{hunter`, `x = f"{a:hunter" + y`, `x = "hunter\`,
		"# coding: utf-7\nx = +ACI-hunter+ACI-",
		strings.Repeat(`f"{`, 1<<18),
	} {
		if got, err := Source([]byte(source)); err == nil || got != "" {
			t.Errorf("%.80q gives %.80q", source, got)
		}
	}
}

// A tokenized file is what testdata/tokens.py prints.
type tokenized struct {
	Path        string
	Lines, Keys []string
}

func tokenize(t *testing.T, python string, files ...string) (all []tokenized) {
	cmd := exec.CommandContext(t.Context(), python, append([]string{"-B", "-W", "ignore", "testdata/tokens.py"}, files...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		all = append(all, tokenized{})
		err = decoder.Decode(&all[len(all)-1])
	}
	if err != nil || len(all) == 0 {
		t.Fatalf("%d files were tokenized: %v", len(all), err)
	}
	return all
}

func TestSourceAgreesWithPython(t *testing.T) {
	python := testenv.Python(t, "3.14")
	var samples []string
	for _, m := range maskings {
		samples = append(samples, filepath.Join(t.TempDir(), "sample.py"))
		if err := os.WriteFile(samples[len(samples)-1], []byte(m.source+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	noCode := regexp.MustCompile(`(?i)(\b[rbuft]{1,2})?("[^"]*"|'[^']*')|[\s\\]`)
	for _, file := range append(tokenize(t, python, samples...), tokenize(t, python)...) {
		data, err := os.ReadFile(file.Path)
		if err != nil {
			t.Fatal(err)
		}
		masked, err := Source(data)
		if err != nil {
			t.Errorf("%s: %v", file.Path, err)
		}
		for i, line := range strings.Split(strings.TrimSuffix(masked, "\n"), "\n") {
			if want := file.Lines[i]; noCode.ReplaceAllString(line, "") != want {
				t.Fatalf("%s:%d is %q, and its code is %q", file.Path, i+1, line, want)
			}
		}
	}
}

func FuzzSource(f *testing.F) {
	for _, m := range maskings {
		f.Add(m.source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		masked, err := Source([]byte(source))
		if err != nil {
			return
		}
		if got, want := strings.Count(masked, "\n"), strings.Count(source, "\n")+strings.Count(source, "\r")-strings.Count(source, "\r\n"); got != want {
			t.Errorf("%q has %d line breaks, and had %d", masked, got, want)
		}
		if strings.Contains(masked, "#") {
			t.Errorf("%q has a comment", masked)
		}
	})
}
