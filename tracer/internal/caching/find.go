package caching

// How far each search goes, in bytes. The known releases need under half as much.
const (
	// The list of GPUs comes after dozens of mutexes and tables of allocations.
	searchedForDevices = 64 << 10
	searchedForStats   = 128
	searchedForActive  = 256
	searchedForSet     = 2048
	searchedInBlock    = 256
)

// maxDevices is PyTorch's own limit.
const maxDevices = 128

// Find returns the layout of the allocator that a process's [Symbol] points to, given the address of that variable.
func Find(memory Memory, symbol uint64) (Layout, error) {
	memory.Forget()
	a := &Allocator{reader: reader{memory}}
	object, err := a.word(symbol), ErrUnused
	if object == 0 {
		return Layout{}, ErrUnused
	}
	for at := object; at < object+searchedForDevices; at += 8 {
		a.Devices = a.pointersAt(at)
		for _, device := range a.Devices {
			if !a.findStats(device) {
				continue
			}
			for range tries {
				if a.findActiveBytes(device) && a.findActiveSet(device) && a.findBlockSize(device) {
					return a.Layout, nil
				}
			}
			err = ErrUnknownLayout
		}
	}
	return Layout{}, err
}

// findStats reports whether an object has the first run of counters, and they count some memory.
func (a *Allocator) findStats(device uint64) bool {
	const smallestSegment = 1 << 20
	for a.Stats = 0; a.Stats < searchedForStats; a.Stats += 8 {
		stats, sound := a.arrays(device+a.Stats, firstArrays)
		blocks, bytes, reserved := stats[allocationsArray], stats[allocatedArray], stats[reservedArray].Current
		if sound && blocks.Current <= stats[activeBlocksArray].Current && blocks.Peak < bytes.Peak && max(bytes.Current, smallestSegment) <= reserved {
			return true
		}
	}
	return false
}

func (a *Allocator) findActiveBytes(device uint64) bool {
	first := a.Stats + firstArrays*arrayBytes
	for a.ActiveBytes = first; a.ActiveBytes < first+searchedForActive; a.ActiveBytes += 8 {
		if c, sound := a.counters(device); sound && c.Requested.Peak > 0 && c.Active.Peak >= c.Allocated.Peak {
			return true
		}
	}
	return false
}

// findActiveSet takes the first table after the counters, if it has as many entries as there are active blocks.
func (a *Allocator) findActiveSet(device uint64) bool {
	// The table and the counter do not change at the same instant.
	const inFlight = 1
	c, _ := a.counters(device)
	active := uint64(c.ActiveBlocks.Current)
	first := a.ActiveBytes + secondArrays*arrayBytes
	for a.ActiveSet = first; a.ActiveSet < first+searchedForSet; a.ActiveSet += 8 {
		table, ok := a.hashTableAt(device + a.ActiveSet)
		// A release may put a table of its own first, which is empty in most jobs.
		if ok && (table.count > 0 || active <= inFlight) {
			return max(table.count, active)-min(table.count, active) <= inFlight
		}
	}
	return false
}

// findBlockSize finds the fields of a block.
func (a *Allocator) findBlockSize(device uint64) bool {
	samples := a.samplePointers(device)
	for a.BlockSize = blockStream + 8; a.BlockSize < searchedInBlock; a.BlockSize += 8 {
		if a.belongTo(device, samples) && a.liveAddsUp(device) {
			return true
		}
	}
	return false
}

// samplePointers returns where a few blocks are, for a test that is quicker than to add all up.
func (a *Allocator) samplePointers(device uint64) (samples []uint64) {
	const most = 16
	active, _ := a.activePointers(device)
	samples = active[:min(len(active), most)]
	for _, header := range a.freeLists(device) {
		if root := a.word(header + 8*nodeParent); root != 0 {
			samples = append(samples, a.word(root+8*nodeValue))
		}
	}
	return samples
}

// belongTo reports whether some pointers lead to blocks. A busy job deletes a few meanwhile, and unmapped ones do not count.
func (a *Allocator) belongTo(device uint64, pointers []uint64) bool {
	const leastShare = 4
	blocks := a.blocksAt(device, pointers)
	return len(blocks) > 0 && len(blocks) >= len(pointers)/leastShare
}

func (a *Allocator) liveAddsUp(device uint64) bool {
	_, err := a.live(device)
	return err == nil
}
