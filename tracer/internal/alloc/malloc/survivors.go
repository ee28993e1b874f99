package malloc

import (
	"hash/maphash"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A burst of samples can be far shorter than a step, so most of the blocks that are live at its end will be freed unseen.
// The allocator or the block's next owner then writes to it. A block whose first bytes stay as they were has survived.
const (
	// So many samples are followed from each burst, and in all.
	samplesPerBurst, mostFollowed = 2048, 4 * samplesPerBurst
	// fingerprintBytes are compared.
	fingerprintBytes = 256
	// minChecks tell a survivor from a block that each step makes anew, at one address and with the same bytes.
	minChecks, checkSpacing = 12, 40 * time.Millisecond
)

// A followedSample is a sampled block that was live when its burst ended.
type followedSample struct {
	// bytes is what the sample stands for, and size its own.
	bytes, size int64
	stack       uint32
	// since is when its burst ended, on the kernel's clock.
	since       uint64
	fingerprint uint64
	checks      int
	// reported is the change that counted it as a survivor, if one has.
	reported *record.Change
}

// survivors are the samples of one process that have shown no sign of being freed, by address.
type survivors map[uint64]*followedSample

// add follows a random part of the samples of a burst. If there is no room, the oldest are no longer followed.
func (s survivors) add(samples map[uint64]bpf.KernelSample, now uint64) {
	addresses := slices.Collect(maps.Keys(samples))
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	chosen := addresses[:min(len(addresses), samplesPerBurst)]
	for len(s)+len(chosen) > mostFollowed {
		oldest := now
		for _, f := range s {
			oldest = min(oldest, f.since)
		}
		maps.DeleteFunc(s, func(_ uint64, f *followedSample) bool { return f.since == oldest })
	}
	for _, address := range chosen {
		sample := samples[address]
		s[address] = &followedSample{
			bytes: sample.Size * int64(len(samples)) / int64(len(chosen)), size: sample.Size / int64(max(sample.Count, 1)),
			stack: sample.Stack, since: now,
		}
	}
}

// remove drops a sample that has been freed, and returns the change that takes it back if it had been reported.
func (s survivors) remove(address uint64) (changes []record.Change) {
	if c := s[address].reported; c != nil {
		changes = append(changes, record.Change{Origin: c.Origin, Bytes: -c.Bytes, Blocks: -c.Blocks})
	}
	delete(s, address)
	return changes
}

// removeFreed drops the samples whose addresses a later burst saw freed or handed out, given that burst's samples. It returns the changes as remove does.
func (s survivors) removeFreed(samples map[uint64]bpf.KernelSample) (changes []record.Change) {
	for address := range s {
		if sample, ok := samples[address]; !ok || sample.Size > 0 {
			changes = append(changes, s.remove(address)...)
		}
	}
	return changes
}

// sizes returns the size of each block, by address.
func (s survivors) sizes() map[uint64]int64 {
	sizes := make(map[uint64]int64, len(s))
	for address, f := range s {
		sizes[address] = f.size
	}
	return sizes
}

// check takes the fingerprints of the blocks. It returns the changes for the ones that have been freed, and
// for the ones that have now survived since a time.
func (s survivors) check(fingerprints map[uint64]uint64, since uint64, stackOf func(uint32) *record.Stack) (changes []record.Change) {
	for address, f := range s {
		now, readable := fingerprints[address]
		if !readable || f.checks > 0 && now != f.fingerprint {
			changes = append(changes, s.remove(address)...)
			continue
		}
		f.fingerprint = now
		if f.checks++; f.reported == nil && f.checks > minChecks && f.since <= since {
			f.reported = &record.Change{Origin: record.Origin{Pool: record.HeapSurvivors.OnHost(), Stack: stackOf(f.stack)}, Bytes: f.bytes, Blocks: 1}
			changes = append(changes, *f.reported)
		}
	}
	return changes
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprints hashes the start of each block that is still mapped.
func fingerprints(memory io.ReaderAt, sizes map[uint64]int64) map[uint64]uint64 {
	hashes := make(map[uint64]uint64, len(sizes))
	var buffer [fingerprintBytes]byte
	for address, size := range sizes {
		// The size is known only roughly, from the sample's weight, and the next block must not be read.
		start := buffer[:min(size-size/3, fingerprintBytes)]
		if _, err := memory.ReadAt(start, int64(address)); err == nil {
			hashes[address] = maphash.Bytes(fingerprintSeed, start)
		}
	}
	return hashes
}
