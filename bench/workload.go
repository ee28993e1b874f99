package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A workload is one of those in worker.py.
type workload struct {
	name      string
	title     string
	layer     string // where memphase should see its allocations
	perTensor bool   // timed by the tensor, not by the step
}

var workloads = []workload{
	{"cuda", "CUDA tensor", "cuda-tensor", true},
	{"cpu", "CPU tensor", "cpu-tensor", true},
	{"llama", "Llama step", "cpu-tensor", false},
}

// python prepares the interpreter that test/provision.sh installed for the
// workload. CUDA runs on the stand-in, where the allocator is the real one.
func (w workload) python(ctx context.Context, args ...string) (*exec.Cmd, error) {
	cache := os.Getenv("MEMPHASE_CACHE")
	if cache == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			return nil, err
		}
		cache = filepath.Join(dir, "memphase")
	}
	part := "torch-cpu"
	if w.name == "cuda" {
		part = "torch-cuda"
	}
	path := filepath.Join(cache, part, "bin/python")
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%w; run make provision", err)
	}

	cmd := exec.CommandContext(ctx, path, args...)
	if w.name == "cuda" {
		build := exec.CommandContext(ctx, "test/standin/build.sh")
		build.Stderr = os.Stderr
		out, err := build.Output()
		if err != nil {
			return nil, fmt.Errorf("build the CUDA stand-in: %w", err)
		}
		dir := strings.TrimSpace(string(out))
		cmd.Env = append(os.Environ(), "LD_PRELOAD="+dir+"/libcudart.so.12", "LD_LIBRARY_PATH="+dir)
	}
	return cmd, nil
}
