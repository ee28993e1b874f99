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
	arms      []arm  // besides untraced
}

var workloads = []workload{
	{"cuda", "CUDA tensor", "cuda-tensor", true, []arm{empty, traced, native, history, historyDefault}},
	{"cpu", "CPU tensor", "cpu-tensor", true, []arm{empty, traced, native}},
	{"thread", "CPU tensor, one thread", "cpu-tensor", true, []arm{empty, traced}},
	{"threads", "CPU tensor, two threads", "cpu-tensor", true, []arm{empty, traced}},
	{"llama", "Llama step", "cpu-tensor", false, []arm{empty, traced, native, paused, memray, memrayNative, heaptrack, memleak}},
	{"wide", "Wide Llama step", "cpu-tensor", false, []arm{traced}},
	{"syscall", "System call", "", false, []arm{bystander}},
}

// provisioned returns the path of something that test/provision.sh installs.
func provisioned(path string) (string, error) {
	cache := os.Getenv("MEMPHASE_CACHE")
	if cache == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(dir, "memphase")
	}
	path = filepath.Join(cache, path)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; make bench installs it", err)
	}
	return path, nil
}

// python prepares the interpreter that test/provision.sh installed for the
// workload. CUDA runs on the stand-in, where the allocator is the real one.
func (w workload) python(ctx context.Context, args ...string) (*exec.Cmd, error) {
	part := "bench"
	if w.name == "cuda" {
		part = "torch-cuda"
	}
	path, err := provisioned(part + "/bin/python")
	if err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(ctx, path, args...)
	inject, _ := findHeaptrack() // Its arm says why if it is not there.
	cmd.Env = append(os.Environ(), "HEAPTRACK_INJECT="+inject)
	if w.name == "cuda" {
		build := exec.CommandContext(ctx, "test/standin/build.sh")
		build.Stderr = os.Stderr
		out, err := build.Output()
		if err != nil {
			return nil, fmt.Errorf("build the CUDA stand-in: %w", err)
		}
		dir := strings.TrimSpace(string(out))
		cmd.Env = append(cmd.Env, "LD_PRELOAD="+dir+"/libcudart.so.12", "LD_LIBRARY_PATH="+dir)
	}
	return cmd, nil
}
