package objects

// A torchPart is a part of PyTorch's objects that is found by its shape.
type torchPart int

// The parts, each of which leads to the next.
const (
	tensorPart torchPart = iota
	storagePart
	dataPart
	gradientPart
	nodePart
	savedPart
	torchParts
)

// A recognition counts how often each part was found where one had to be, and how often not.
type recognition [torchParts]struct{ found, missed int }

func (r *recognition) note(part torchPart, found bool) {
	if found {
		r[part].found++
	} else {
		r[part].missed++
	}
}

// fails reports whether a part is hardly ever found. Some reads are torn, and some tensors have no storage.
func (r *recognition) fails(part torchPart) bool {
	const rarely = 16
	leastMissed := 4
	// The few nodes that a walk catches in a moving job may all have just let go of what they saved.
	if part == savedPart {
		leastMissed = 24
	}
	return r[part].missed >= leastMissed && r[part].missed > rarely*r[part].found
}

// Unrecognized reports whether the tensors that have been read so far, or the autograd graphs behind them, are laid
// out in an unknown way. References then leaves out what they hold.
func (h *Heap) Unrecognized() (tensors, graphs bool) {
	r := &h.recognition
	return r.fails(tensorPart) || r.fails(storagePart) || r.fails(dataPart), r.fails(gradientPart) || r.fails(nodePart) || r.fails(savedPart)
}
