package prose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// How many rows the tables of a snapshot have.
const snapshotHolders, snapshotTensors, snapshotPools, snapshotSegments = 8, 12, 8, 8

// Snapshot says what PyTorch's allocator holds on each GPU of a process.
func Snapshot(s *record.AllocatorSnapshot) []Section {
	p := new(page)
	for i := range s.GPUs {
		m := &s.GPUs[i]
		allocated, _ := m.Sum(record.BlockAllocated)
		p.begin(Section{Topic: Process})
		p.title("pid %d (%s), GPU %d at %s: %s allocated, %s reserved",
			s.PID, s.Name, m.Device, m.Time.Local().Format("15:04:05.000"), Size(allocated), Size(m.Reserved()))
		p.field("peak", fmt.Sprintf("%s allocated, %s reserved, since the job began or last reset its peaks", Size(m.PeakAllocated), Size(m.PeakReserved)))
		if !m.Exact {
			p.field("note", "the job was busy, so a block that was allocated or freed during the reading may be shown in either state")
		}
		for _, note := range s.Notes {
			p.field("note", note)
		}
		p.space()
		writeUses(p, m)
		writeOwners(p, m)
		writeTensors(p, largestTensors, tensorsIn(m), snapshotTensors, false)
		writePools(p, m)
		writeSegments(p, m)
	}
	return p.done()
}

// A tally counts blocks.
type tally struct{ bytes, blocks int64 }

func (t *tally) add(bytes, blocks int64) { t.bytes, t.blocks = t.bytes+bytes, t.blocks+blocks }

func (t tally) row(text string) []string {
	return []string{Size(t.bytes), humanize.Comma(t.blocks), text}
}

// The uses of reserved memory that are no roles.
const (
	unknownUse   = "allocated, holder not found: the step under way, or native code"
	waitingUse   = "freed, but waiting for another stream"
	fragmentsUse = "free, beside blocks in use"
	cachedUse    = "free, as whole segments"
)

var roleUses = map[record.Role]string{
	record.Parameter: "parameters", record.Gradient: "gradients", record.OptimizerState: "optimizer state",
	record.Activation: "activations saved for the backward pass", record.OtherRole: "other tensors",
}

// writeUses has rows that add up to what is reserved.
func writeUses(p *page, m *record.GPUMap) {
	sums := make(map[string]tally)
	for _, s := range m.Segments {
		for _, b := range s.Blocks {
			use := unknownUse
			switch {
			case b.State == record.BlockFree && len(s.Blocks) == 1:
				use = cachedUse
			case b.State == record.BlockFree:
				use = fragmentsUse
			case b.State == record.BlockWaiting:
				use = waitingUse
			case b.Tensor != nil:
				use = roleUses[b.Tensor.Role]
			}
			sum := sums[use]
			sum.add(b.Size, 1)
			sums[use] = sum
		}
	}
	var rows [][]string
	for _, use := range []string{
		roleUses[record.Parameter], roleUses[record.Gradient], roleUses[record.OptimizerState], roleUses[record.Activation], roleUses[record.OtherRole],
		unknownUse, waitingUse, fragmentsUse, cachedUse,
	} {
		if sum, ok := sums[use]; ok {
			rows = append(rows, sum.row(use))
		}
	}
	p.table(Grid{[]Column{Figures("size"), Figures("blocks"), Words("RESERVED FOR")}, rows})
}

// writeOwners has rows that add up to the blocks that have a holder.
func writeOwners(p *page, m *record.GPUMap) {
	type owner struct {
		tally
		diagnose.Holder
	}
	byKey := make(map[string]*owner)
	for b := range m.AllocatedBlocks {
		if b.Owner == nil {
			continue
		}
		key := b.Owner.Key() + string(b.Tensor.Role)
		if byKey[key] == nil {
			byKey[key] = &owner{Holder: diagnose.Holder{Holder: *b.Owner, Role: b.Tensor.Role, Container: -1}}
		}
		byKey[key].add(b.Size, 1)
	}
	keys := slices.SortedFunc(maps.Keys(byKey), func(a, b string) int { return cmp.Or(cmp.Compare(byKey[b].bytes, byKey[a].bytes), cmp.Compare(a, b)) })
	var rows [][]string
	var rest tally
	for i, key := range keys {
		o := byKey[key]
		if o.Blocks = o.blocks; i < snapshotHolders-1 || len(keys) == snapshotHolders {
			rows = append(rows, o.row(holder(&o.Holder, "")))
		} else {
			rest.add(o.bytes, o.blocks)
		}
	}
	if rest.blocks > 0 {
		rows = append(rows, rest.row(count(int64(len(keys)-len(rows)), "smaller holder")))
	}
	p.table(Grid{[]Column{Figures("size"), Figures("blocks"), Words("HELD BY")}, rows})
}

func tensorsIn(m *record.GPUMap) []record.TensorGroup {
	var groups []record.TensorGroup
	for b := range m.AllocatedBlocks {
		if b.Tensor != nil {
			groups = append(groups, record.TensorGroup{Tensor: *b.Tensor, Bytes: b.Size, Blocks: 1})
		}
	}
	return record.LargestTensors(groups, snapshotTensors)
}
