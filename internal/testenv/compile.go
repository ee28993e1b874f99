package testenv

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// StandIn returns the folder that holds the stand-in libcuda.so.1,
// libcudart.so.12 and their companions, built from the current sources.
func StandIn(t testing.TB) string {
	t.Helper()
	provisioned(t, "cuda-headers", "cuda-headers")

	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(Root(t), "test/standin/build.sh"))
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("build the CUDA stand-in: %v\n%s", err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// CompileC compiles the C file at source and returns the path of the output,
// which tests share and must not change. The flags come last on the command
// line, so they may name libraries.
//
// The output is cached under a hash of the source, the headers beside it and
// the flags. That is how tests get it in a VM with no compiler, provided that
// their flags are the same on every run.
func CompileC(t testing.TB, source string, flags ...string) string {
	t.Helper()
	name := strings.TrimSuffix(filepath.Base(source), ".c") + "-" + fingerprint(t, source, flags)
	output := filepath.Join(Cache(t), "built", name)
	if exists(output) {
		return output
	}

	compiler := Program(t, cmp.Or(os.Getenv("CC"), "cc"))
	if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
		t.Fatal(err)
	}
	// Other tests must never see half a file.
	work, err := os.MkdirTemp(filepath.Dir(output), name+".")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(work)

	fresh := filepath.Join(work, name)
	cmd := exec.CommandContext(t.Context(), compiler, append([]string{"-o", fresh, source}, flags...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", source, err, out)
	}
	if err := os.Rename(fresh, output); err != nil {
		t.Fatal(err)
	}
	return output
}

func fingerprint(t testing.TB, source string, flags []string) string {
	t.Helper()
	headers, err := filepath.Glob(filepath.Join(filepath.Dir(source), "*.h"))
	if err != nil {
		t.Fatal(err)
	}

	hash := sha256.New()
	fmt.Fprintf(hash, "%q", flags)
	for _, path := range append(headers, source) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(hash, "%q", text)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
