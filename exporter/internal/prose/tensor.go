package prose

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// TensorHolder says who holds a tensor. The result may not be printable.
func TensorHolder(t *record.Tensor) string {
	h := diagnose.Holder{Holder: t.Holder, Blocks: 1, Container: -1}
	if h.Kind != record.ByGraph || t.SavedBy == "" && t.Module == "" {
		return holder(&h, "")
	}
	// The table of holders has the whole of a long path.
	const mostLinks = 4
	entry := h.Expression()
	if n := len(h.Path); n > mostLinks {
		entry = h.Path[0].Text + "..." + strings.TrimPrefix(h.Path[n-1].Text, ".")
	}
	return "saved" + when(t.Module != "", " in "+t.Module) + when(t.SavedBy != "", " for "+t.SavedBy) + ", behind " + entry
}

const largestTensors = "LARGEST TENSORS"

// writeTensorsLeft follows the table of a post-mortem, which may be nil.
func writeTensorsLeft(p *page, m *diagnose.Postmortem) {
	const reported, inSummary = 6, 3
	if m != nil && len(m.Held) > 0 {
		writeTensors(p, largestTensors+" found just after", m.Tensors, p.limit(reported, inSummary), false)
	}
}

// writeTensors lists up to most groups, but for those that are tiny beside the first. It names their layers if withLayers is set.
func writeTensors(p *page, title string, groups []record.TensorGroup, most int, withLayers bool) {
	const leastShare, layerAt = 1000, 2
	columns := []Column{Figures("size"), Figures("count"), Words("shape"), Words(title)}
	if withLayers {
		columns = slices.Insert(columns, layerAt, Words("layer"))
	}
	var rows [][]string
	for _, g := range groups[:min(len(groups), most)] {
		if g.Bytes < groups[0].Bytes/leastShare {
			break
		}
		row := []string{Size(g.Bytes), humanize.Comma(g.Blocks), g.Shape.String(), TensorHolder(&g.Tensor)}
		if withLayers {
			row = slices.Insert(row, layerAt, PoolName(g.Pool))
		}
		rows = append(rows, row)
	}
	p.table(Grid{columns, rows})
}
