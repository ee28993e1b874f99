package kernel

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/cilium/ebpf/asm"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

func TestRefusalIsLoggedWhole(t *testing.T) {
	testenv.NeedRoot(t)
	spec, err := bpf.LoadKernel()
	if err != nil {
		t.Fatal(err)
	}
	// The verifier writes a line for each move, which is several times what the loader's first buffer holds.
	const moves = 5000
	var faulty asm.Instructions
	for i := range int32(moves) {
		faulty = append(faulty, asm.Mov.Imm(asm.R0, i))
	}
	spec.Programs[bpf.KernelProgForgetTensors].Instructions = append(faulty, asm.Mov.Reg(asm.R0, asm.R9), asm.Return())

	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	var k Kernel
	defer k.Close()
	err = k.load(spec, Options{Fallbacks: FindFallbacks}, 0)
	if err == nil {
		t.Fatal("the kernel has loaded a program that reads an unset register")
	}

	const reason = "R9 !read_ok"
	message := err.Error()
	if len(message) > 400 || strings.Contains(message, "\n") {
		t.Errorf("the error is not one short line: %.1000s", message)
	}
	for _, want := range []string{bpf.KernelProgForgetTensors, reason, "run with --verbose"} {
		if !strings.Contains(message, want) {
			t.Errorf("the error lacks %q: %.1000s", want, message)
		}
	}

	var lines []string
	for i := range moves {
		lines = append(lines, fmt.Sprintf("%d: (b7) r0 = %d", i, i))
	}
	rest := log.String()
	for _, want := range append(lines, reason, "processed ") {
		_, after, found := strings.Cut(rest, want)
		if !found {
			t.Fatalf("the debug log lacks %q, and goes on with: %.300s", want, rest)
		}
		rest = after
	}
}
