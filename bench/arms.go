package main

import (
	"context"
	"slices"
	"strings"
)

// An arm is a way of watching a worker.
type arm string

const (
	untraced arm = "untraced"
	empty    arm = "empty probes"
	traced   arm = "memphase"
	native   arm = "memphase --native"
	// paused has the probes on tensors off, and bystander traces another process.
	paused         arm = "memphase, paused"
	bystander      arm = "memphase, not traced"
	history        arm = "_record_memory_history, Python"
	historyDefault arm = "_record_memory_history"
	memray         arm = "memray"
	memrayNative   arm = "memray --native"
	heaptrack      arm = "heaptrack"
	memleak        arm = "bcc memleak"
)

// A work has a worker take steps or a turn, and returns how many bytes that is sure to have allocated.
type work func() (bytes int64, err error)

// A watcher watches a worker during some work.
type watcher func(*worker, work) error

// watcherOf returns the watcher of an arm. layer is where memphase should see the allocations.
func watcherOf(ctx context.Context, a arm, memphase, layer string) watcher {
	inside := func(insider string) watcher {
		return func(w *worker, do work) error { return w.under(insider, do) }
	}
	return map[arm]watcher{
		untraced:       inside(""),
		empty:          underEmptyProbes,
		traced:         func(w *worker, do work) error { return inFullDetail(ctx, memphase, w, layer, do) },
		native:         func(w *worker, do work) error { return inFullDetail(ctx, memphase, w, layer, do, "--native") },
		paused:         func(w *worker, do work) error { return inPause(ctx, memphase, w, do) },
		bystander:      func(_ *worker, do work) error { return besideMemphase(ctx, memphase, do) },
		history:        inside("history-python"),
		historyDefault: inside("history-default"),
		memray:         inside("memray-python"),
		memrayNative:   inside("memray-native"),
		heaptrack:      inside("heaptrack"),
		memleak:        func(w *worker, do work) error { return underMemleak(ctx, w, do) },
	}[a]
}

func (do work) run() error {
	_, err := do()
	return err
}

// chooseArms returns the arms whose names have none of a list of words and which can run here, and says why the others cannot.
func chooseArms(all []arm, without string) (chosen []arm, absent map[arm]error) {
	absent = make(map[arm]error)
	for _, a := range all {
		if without != "" && slices.ContainsFunc(strings.Split(without, ","), func(word string) bool { return strings.Contains(string(a), word) }) {
			continue
		}
		if absent[a] = missing(a); absent[a] == nil {
			chosen = append(chosen, a)
		}
	}
	return chosen, absent
}
