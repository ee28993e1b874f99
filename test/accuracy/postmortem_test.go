package accuracy_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A postmortem has the fields of a finding's post-mortem that are judged.
type postmortem struct {
	Scope string
	Held  []usage
}

type usage struct {
	User, Layer string
	Bytes       int64
}

// held returns the bytes that a process had in a layer.
func (m *postmortem) held(pid int, layer string) (bytes int64) {
	for _, u := range m.Held {
		if u.Layer == layer && strings.HasPrefix(u.User+" ", fmt.Sprintf("pid %d ", pid)) {
			bytes += u.Bytes
		}
	}
	return bytes
}

// An allocatorState is worded and rounded as in PyTorch's out-of-memory error.
type allocatorState struct{ allocated, freeCache string }

func (s allocatorState) String() string {
	return fmt.Sprintf("%s allocated and %s of free cache", s.allocated, s.freeCache)
}

var torchError = regexp.MustCompile(`([\d.]+ \w+) is allocated by PyTorch,.*? ([\d.]+ \w+) is reserved by PyTorch but unallocated`)

// comparePostmortems checks each post-mortem of a GPU against the errors that the job has printed.
// A job that fails several times has one post-mortem, which may be of any of its failures.
func (v *verdict) comparePostmortems(o outcome) {
	var printed []allocatorState
	for _, match := range torchError.FindAllStringSubmatch(o.jobLog, -1) {
		printed = append(printed, allocatorState{match[1], match[2]})
	}
	for _, f := range o.Findings {
		m := f.Postmortem
		if m == nil || m.Scope != "device" {
			continue
		}
		got := allocatorState{torchSize(m.held(f.PID, "cuda-tensor")), torchSize(m.held(f.PID, "cuda-cache"))}
		if !slices.Contains(printed, got) {
			v.fault("the post-mortem of pid %d has %s, and PyTorch's errors have %v", f.PID, got, printed)
		}
	}
}

// torchSize is c10's format_size.
func torchSize(bytes int64) string {
	switch {
	case bytes <= 1<<10:
		return fmt.Sprintf("%d bytes", bytes)
	case bytes <= 1<<20:
		return fmt.Sprintf("%.2f KiB", float64(bytes)/(1<<10))
	case bytes <= 1<<30:
		return fmt.Sprintf("%.2f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
}

func TestComparePostmortems(t *testing.T) {
	const (
		message = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 142.00 MiB. " +
			"Of the allocated memory %s is allocated by PyTorch, and %s is reserved by PyTorch but unallocated. If reserved\n"
		own, other = "pid 7 (python)", "pid 70 (python)"
	)
	held := []usage{
		{own, "cuda-tensor", 1 << 30},
		{own, "cuda-tensor", 840 << 20},
		{own, "cuda-cache", 117<<20 + 512<<10},
		{own, "", 300 << 20},
		{other, "cuda-tensor", 1 << 30},
	}
	equal := fmt.Sprintf(message, "1.82 GiB", "117.50 MiB")
	for name, test := range map[string]struct {
		postmortem
		log   string
		right bool
	}{
		"equal":          {postmortem{"device", held}, equal, true},
		"one of several": {postmortem{"device", held}, equal + fmt.Sprintf(message, "1.00 GiB", "0 bytes"), true},
		"empty":          {postmortem{"device", nil}, fmt.Sprintf(message, "0 bytes", "0 bytes"), true},
		"of a cgroup":    {postmortem{"cgroup", held}, "", true},
		"allocated":      {postmortem{"device", held}, fmt.Sprintf(message, "1.83 GiB", "117.50 MiB"), false},
		"free cache":     {postmortem{"device", held}, fmt.Sprintf(message, "1.82 GiB", "117.51 MiB"), false},
		"no rows":        {postmortem{"device", nil}, equal, false},
		"no error":       {postmortem{"device", held}, "", false},
	} {
		var v verdict
		v.comparePostmortems(outcome{Findings: []finding{{PID: 7, Postmortem: &test.postmortem}}, jobLog: test.log})
		if right := v.faults == nil; right != test.right {
			t.Errorf("%s: the faults are %q", name, v.faults)
		}
	}
}
