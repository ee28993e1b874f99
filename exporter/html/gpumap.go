package html

import (
	"fmt"

	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

type mapData struct {
	Name, About string
	// Wanted is the request that failed, or zero.
	Wanted   int64
	Segments []segmentData
}

type segmentData struct {
	Address, Name string
	// Blocks has each one's size, and then the frame that it is listed under or one of the negative numbers below.
	Blocks []int64
	// Inferred has the indexes of the blocks whose lines were inferred.
	Inferred []int `json:",omitempty"`
}

const noLine, freeBlock, waitingBlock = -1, -2, -3

func (d *packer) gpuMap(m *chart.Map) mapData {
	data := mapData{Name: prose.MapName(m), About: prose.DescribeMap(m, d.process), Wanted: m.Wanted, Segments: []segmentData{}}
	for _, s := range m.Segments {
		segment := segmentData{Address: fmt.Sprintf("%#x", s.Address), Name: prose.SegmentName(s)}
		for i, b := range s.Blocks {
			kind := noLine
			switch {
			case b.State == record.BlockFree:
				kind = freeBlock
			case b.State == record.BlockWaiting:
				kind = waitingBlock
			case b.Stack != nil:
				kind = d.frame(m.Lines[b.Stack])
			}
			if kind >= 0 && b.Stack.Inferred() {
				segment.Inferred = append(segment.Inferred, i)
			}
			segment.Blocks = append(segment.Blocks, b.Size, int64(kind))
		}
		data.Segments = append(data.Segments, segment)
	}
	return data
}
