package caching

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func TestAgreesWithPyTorch(t *testing.T) {
	testAgreement(t, testenv.TorchCUDA(t))
}

func testAgreement(t *testing.T, torch testenv.Torch) {
	for _, expandable := range []bool{false, true} {
		t.Run(fmt.Sprint("expandable=", expandable), func(t *testing.T) {
			t.Parallel()
			j, symbol := startJob(t, torch, expandable)
			_, err := Find(j.memory, symbol)
			wantError(t, err, ErrUnused)

			for _, order := range []string{"only_cache", "mixed", "other_stream", "private_pools", "waiting", "reset", "empty_cache", "many"} {
				want := j.do(order)
				// The layout must be found in every state.
				a := j.find(symbol)
				wantEqual(t, "GPUs", 2, len(a.Devices))
				for device := range a.Devices {
					checkAgreement(t, a, &want, device, expandable, order)
				}
			}
			testBusyJob(t, j, symbol)
			testMapOfBusyJob(t, j, symbol)
		})
	}
}

func checkAgreement(t *testing.T, a *Allocator, want *account, device int, expandable bool, order string) {
	s, err := a.Snapshot(device)
	check(t, err)
	wantEqual(t, order, want.counters(device), s.Counters)
	live, err := a.Live(device)
	check(t, err)

	m, err := a.Map(device)
	check(t, err)
	wantEqual(t, order, record.GPUMap{
		Device: device, Time: m.Time, Exact: true, Segments: want.segments(device),
		PeakAllocated: want.counters(device).Allocated.Peak, PeakReserved: want.counters(device).Reserved.Peak,
	}, m)

	blocks := want.blocks(device)
	if expandable {
		// PyTorch shows each mapped stretch as a segment.
		for _, list := range [][]Block{blocks, s.Blocks, live} {
			for i := range list {
				list[i].First = false
			}
		}
	}
	wantEqual(t, order, blocks, s.Blocks)
	wantEqual(t, order, allocatedOf(blocks), live)
}

// testBusyJob reads a job in which a thread allocates and frees without a break.
func testBusyJob(t *testing.T, j *job, symbol uint64) {
	kept := j.do("churn").Kept
	a := j.find(symbol)
	for range 20 {
		if layout, err := Find(j.memory, symbol); err == nil {
			wantEqual(t, "layout", a.Layout, layout)
		}
		live, err := a.Live(0)
		check(t, err)
		for _, address := range kept {
			if _, found := slices.BinarySearchFunc(live, Block{Address: address}, byAddress); !found {
				t.Fatalf("the block at %#x never moved, but is missing", address)
			}
		}
		if s, err := a.Snapshot(0); err != nil {
			wantError(t, err, ErrChanged)
		} else {
			wantEqual(t, "allocated blocks", int(s.Allocations.Current), len(allocatedOf(s.Blocks)))
		}
	}
}

// testMapOfBusyJob compares maps that were read under testBusyJob's thread with PyTorch's segments before and after.
func testMapOfBusyJob(t *testing.T, j *job, symbol uint64) {
	const wanted, perRound = 20, 10
	outline := func(segments []record.Segment) []record.Segment {
		for i := range segments {
			segments[i].Blocks = nil
		}
		return segments
	}
	layout, compared, tried := j.find(symbol).Layout, 0, 0
	before := j.do("nothing")
	testenv.Eventually(t, "enough maps were read", func() bool {
		var maps []record.GPUMap
		for range perRound {
			if m, err := New(j.memory, layout).Map(0); !errors.Is(err, ErrChanged) {
				check(t, err)
				maps = append(maps, m)
			}
		}
		tried += perRound
		after := j.do("nothing")
		for _, m := range maps {
			allocated := make(map[uint64]bool)
			for b := range m.AllocatedBlocks {
				allocated[b.Address] = true
			}
			if i := slices.IndexFunc(after.Kept, func(address uint64) bool { return !allocated[address] }); i >= 0 {
				t.Fatalf("the block at %#x never moved, but is missing", after.Kept[i])
			}
			// The thread releases nothing, so the segments were these if they were as large.
			for _, account := range []*account{&before, &after} {
				if want := (record.GPUMap{Segments: account.segments(0)}); want.Reserved() == m.Reserved() {
					wantEqual(t, "segments", outline(want.Segments), outline(m.Segments))
					compared++
					break
				}
			}
		}
		before = after
		return compared >= wanted
	})
	t.Logf("%d of %d maps were compared", compared, tried)
}

func BenchmarkRead(b *testing.B) {
	j, symbol := startJob(b, testenv.TorchCUDA(b), false)
	j.do("mixed")
	j.do("many")
	a := j.find(symbol)
	for name, read := range map[string]func() error{
		"find":     func() error { _, err := Find(j.memory, symbol); return err },
		"live":     func() error { _, err := a.Live(0); return err },
		"map":      func() error { _, err := New(j.memory, a.Layout).Map(0); return err },
		"snapshot": func() error { _, err := a.Snapshot(0); return err },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				check(b, read())
			}
		})
	}
}
