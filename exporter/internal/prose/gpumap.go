package prose

import (
	"fmt"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// MapName tells a map from the others of its process.
func MapName(m *chart.Map) string {
	moment := "away from the peak"
	switch failed := m.Trigger == record.AtFailure; {
	case failed && m.UnmappedFailure:
		moment = "at an earlier failure"
	case failed:
		moment = "at the failure"
	case m.OfPeak():
		moment = "at the peak"
	}
	return fmt.Sprintf("GPU %d %s", m.Device, moment)
}

// DescribeMap says when a map is from, and what it lacks.
func DescribeMap(m *chart.Map, process *diagnose.Process) string {
	text := MapName(m) + when(m.Step != record.Unknown, fmt.Sprintf(", in %s %d", StepUnit(process), m.Step))
	text += fmt.Sprintf(": %s allocated, %s reserved", Size(m.Allocated), Size(m.Reserved()+m.Missing))
	switch {
	case m.Trigger == record.AtFailure:
		text += ", " + Size(m.Wanted) + " wanted"
	case !m.OfPeak():
		text += "; the blocks were not listed at the peak of " + Size(m.Peak)
	case Size(m.Peak) != Size(m.Allocated):
		text += "; that is within 2% of the peak of " + Size(m.Peak)
	}
	text += when(m.UnmappedFailure, "; the blocks were not listed at the last failure")
	return text + when(m.Missing > 0, "; "+Size(m.Missing)+" is left out, in wholly free segments whose addresses are not known")
}

// SegmentName says which requests a segment can serve.
func SegmentName(s record.Segment) string {
	private := s.Pool != [2]uint64{}
	s.Pool = [2]uint64{}
	// A recording does not have the stream of a wholly free one.
	if !slices.ContainsFunc(s.Blocks, func(b record.Block) bool { return b.State != record.BlockFree }) {
		return s.Type() + " blocks"
	}
	return poolOfSegment(&s) + when(private, ", private pool")
}

// A PeakShare is the tensors of one role, in the words of the peak's table.
type PeakShare struct {
	Role       record.Role
	Name, Size string
	Bytes      int64
}

// PeakShares returns the heading of a peak and its roles, or nothing if it is too small for a table.
func PeakShares(process *diagnose.Process, peak *diagnose.Peak) (heading string, shares []PeakShare) {
	if peak.Bytes < smallPeak {
		return "", nil
	}
	rows := peakTable(peak).Rows
	for i, r := range peak.Roles {
		shares = append(shares, PeakShare{r.Role, rows[i][0], rows[i][1] + ", " + rows[i][2], r.Bytes})
	}
	return printable.String(peakHeading(process, peak)), shares
}
