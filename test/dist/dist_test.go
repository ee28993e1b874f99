//go:build long

// Package dist_test installs memphase as users do, away from the checkout.
package dist_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

func run(t *testing.T, dir, script string, wants ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+t.TempDir())
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	for _, want := range wants {
		if !strings.Contains(string(out), want) {
			t.Errorf("%s says no %q in:\n%s", script, want, out)
		}
	}
}

func TestPackages(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	run(t, testenv.Root(t), "make dist DIST="+dir)

	// What dpkg installs goes into overlays, in a mount namespace that ends with the test.
	run(t, dir, `unshare --mount bash -euc '
		mkdir layers && mount -t tmpfs tmpfs layers
		for folder in /usr /var; do
			mkdir -p layers$folder/{upper,work}
			mount -t overlay overlay -o lowerdir=$folder,upperdir=layers$folder/upper,workdir=layers$folder/work $folder
		done
		dpkg --path-include "/usr/share/*" -i *amd64.deb && cd /
		systemd-analyze verify memphase.service
		zcat /usr/share/man/man1/memphase-attach.1.gz
		cat /usr/share/bash-completion/completions/memphase /usr/share/doc/memphase/NOTICES
		/usr/bin/memphase demo
		dpkg -r memphase && test ! -e /usr/bin/memphase'`,
		"max-overhead", "__start_memphase", "== github.com/cilium/ebpf", "== uplot", "LEAK")

	rpm := filepath.Join(testenv.Cache(t), "dist/bin/bsdtar")
	run(t, dir, "mkdir rpm tar && "+rpm+" -xf *.x86_64.rpm -C rpm && tar -xzf *amd64.tar.gz -C tar --strip-components 1 && "+
		"cmp rpm/usr/bin/memphase tar/bin/memphase && diff -r rpm/usr/share tar/share && tar/bin/memphase demo", "LEAK")

	wantPortable(t, filepath.Join(dir, "tar/bin/memphase"), elf.EM_X86_64)

	run(t, dir, "dpkg-deb --extract *arm64.deb arm64 && dpkg-deb --field *arm64.deb Architecture && ls *.aarch64.rpm *arm64.tar.gz *manylinux_2_28_{x86_64,aarch64}.whl", "arm64\n")
	wantPortable(t, filepath.Join(dir, "arm64/usr/bin/memphase"), elf.EM_AARCH64)
}

// The user's sudo has a PATH of its own, which lacks the virtualenv. The demo runs with no Python on PATH.
func TestWheel(t *testing.T) {
	testenv.NeedRoot(t)
	dir, cache, python := t.TempDir(), testenv.Cache(t), testenv.Python(t, "3.10")
	run(t, testenv.Root(t), "make wheel DIST="+dir)
	wheels, _ := filepath.Glob(dir + "/memphase-*-py3-none-manylinux_2_28_*.whl") // The pattern is valid.
	if len(wheels) != 1 {
		t.Fatalf("the wheels are %q", wheels)
	}

	for installer, install := range map[string]string{
		"pip": `"$1" -m venv env && env/bin/pip install --no-index "$2"`,
		"uv":  `"$3" venv --offline --python "$1" env && "$3" pip install --offline --python env "$2"`,
	} {
		t.Run(installer, func(t *testing.T) {
			user := sudotest.New(t, sudotest.Passwordless)
			wheel := user.Install(wheels[0])
			user.Expose(cache)
			out, err := user.Command("sh", "-euc", install+`
				ln -s "$(command -v sudo)" bin
				PATH=$HOME/bin TMPDIR=$HOME env/bin/memphase demo
				. env/bin/activate
				if sudo memphase version; then exit 1; fi
				memphase run -- python -c 'import memphase; memphase.step(); print("imported", memphase.__file__)'
				memphase attach --duration 1s -o attached.db $$`, "sh", python, wheel, filepath.Join(cache, "dist/bin/uv")).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			for _, want := range []string{"born   transform   leak_stdlib.py", "imported " + user.Home + "/env/", "memphase report attached.db"} {
				if !bytes.Contains(out, []byte(want)) {
					t.Errorf("no %q in:\n%s", want, out)
				}
			}
		})
	}
}

func wantPortable(t *testing.T, binary string, machine elf.Machine) {
	t.Helper()
	file, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if file.Machine != machine {
		t.Errorf("it is built for %v, want %v", file.Machine, machine)
	}
	symbols, err := file.ImportedSymbols()
	if err != nil || len(symbols) == 0 {
		t.Fatalf("it imports %d symbols: %v", len(symbols), err)
	}
	for _, s := range symbols {
		var minor int
		if _, err := fmt.Sscanf(s.Version, "GLIBC_2.%d", &minor); err == nil && minor > 28 {
			t.Errorf("%s is of %s", s.Name, s.Version)
		}
	}
	if data, err := os.ReadFile(binary); err != nil || bytes.Contains(data, []byte(testenv.Cache(t)+"/dist/lib")) {
		t.Errorf("it looks for libraries where it was built (%v)", err)
	}
}

func TestFreshClone(t *testing.T) {
	testenv.NeedRoot(t)
	run(t, t.TempDir(), "git -c safe.directory='*' clone -q file://"+testenv.Root(t)+" memphase && make -C memphase demo", "LEAK", "To see the leak in a browser")
}
