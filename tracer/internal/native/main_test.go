package native

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	return testenv.CompileC(t, filepath.Join("testdata", source),
		append([]string{"-O2", "-g", "-fomit-frame-pointer"}, flags...)...)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, program), args...).Output()
	if err != nil {
		t.Fatalf("run %s: %v", program, err)
	}
	return strings.TrimSpace(string(out))
}

func systemLibrary(t testing.TB, name string) string {
	t.Helper()
	path := run(t, "cc", "-print-file-name="+name)
	if !filepath.IsAbs(path) {
		testenv.Missing(t, "%s is not installed", name)
	}
	return path
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func write(t testing.TB, path string, data []byte) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o644))
	check(t, os.Chmod(path, 0o644))
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *Module {
	t.Helper()
	return openAs(t, path, path)
}

func openAs(t testing.TB, path, name string) *Module {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	m := Open(file, name)
	t.Cleanup(func() { m.Close() })
	return m
}

// A reference is a file as debug/elf reads it.
type reference struct{ *elf.File }

func openReference(t testing.TB, path string) reference {
	t.Helper()
	file, err := elf.Open(path)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return reference{file}
}

func (r reference) offset(address uint64) uint64 {
	for _, p := range r.Progs {
		if p.Type == elf.PT_LOAD && p.Vaddr <= address && address < p.Vaddr+p.Filesz {
			return address - p.Vaddr + p.Off
		}
	}
	return 0
}

func (r reference) symbol(t testing.TB, name string) elf.Symbol {
	t.Helper()
	local, _ := r.Symbols()
	exported, _ := r.DynamicSymbols()
	for _, s := range append(local, exported...) {
		if s.Name == name {
			return s
		}
	}
	t.Fatalf("no symbol %s", name)
	return elf.Symbol{}
}

// offsets returns that of each byte of a function.
func (r reference) offsets(t testing.TB, name string) (offsets []uint64) {
	t.Helper()
	s := r.symbol(t, name)
	for i := range s.Size {
		offsets = append(offsets, r.offset(s.Value+i))
	}
	return offsets
}
