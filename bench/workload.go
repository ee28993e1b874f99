package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A workload is one of those in worker.py, unless it has a source of its own.
type workload struct {
	name      string
	title     string
	layer     string // where memphase should see its allocations
	perTensor bool   // timed by the tensor, not by the step
	inTwins   bool   // its steps are long enough for [twins]
	arms      []arm  // besides untraced

	source string
	onGPU  bool
	env    []string
}

var workloads = []workload{
	{name: "cuda", title: "CUDA tensor", layer: "cuda-tensor", perTensor: true, onGPU: true, arms: []arm{empty, traced, native, history, historyDefault}},
	{name: "cpu", title: "CPU tensor", layer: "cpu-tensor", perTensor: true, arms: []arm{empty, traced, native}},
	{name: "thread", title: "CPU tensor, one thread", layer: "cpu-tensor", perTensor: true, arms: []arm{empty, traced}},
	{name: "threads", title: "CPU tensor, two threads", layer: "cpu-tensor", perTensor: true, arms: []arm{empty, traced}},
	{name: "llama", title: "Llama step", layer: "cpu-tensor", inTwins: true, arms: []arm{empty, traced, native, paused, memray, memrayNative, heaptrack, memleak}},
	{name: "wide", title: "Wide Llama step", layer: "cpu-tensor", arms: []arm{traced}},
	{name: "syscall", title: "System call", arms: []arm{bystander}},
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
	if w.onGPU {
		part = "torch-cuda"
	}
	path, err := provisioned(part + "/bin/python")
	if err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(ctx, path, args...)
	inject, _ := findHeaptrack() // Its arm says why if it is not there.
	cmd.Env = slices.Concat(os.Environ(), w.env, []string{"HEAPTRACK_INJECT=" + inject})
	if w.onGPU {
		build := exec.CommandContext(ctx, "test/standin/build.sh")
		build.Stderr = os.Stderr
		out, err := build.Output()
		if err != nil {
			return nil, fmt.Errorf("build the CUDA stand-in: %w", err)
		}
		dir := strings.TrimSpace(string(out))
		cmd.Env = append(cmd.Env, "LD_PRELOAD="+dir+"/libcudart.so.12:"+dir+"/libcublas-standin.so", "LD_LIBRARY_PATH="+dir)
	}
	return cmd, nil
}
