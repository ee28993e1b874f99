package attribution

// A dealer gives blocks to some lines, in the shares that those had of the blocks that were seen.
type dealer struct {
	keepers []keeper
	// dealt counts the blocks that each has been given.
	dealt []int64
}

// next returns the stack of the line that is furthest behind its share.
func (d *dealer) next() uint32 {
	behind := 0
	for i, k := range d.keepers {
		if (2*d.dealt[i]+1)*d.keepers[behind].blocks < (2*d.dealt[behind]+1)*k.blocks {
			behind = i
		}
	}
	d.dealt[behind]++
	return d.keepers[behind].stack
}

// dealers are by the size of the blocks, and the first of the lines.
type dealers map[keeper]*dealer

func (all dealers) of(size int64, keepers []keeper) *dealer {
	key := keeper{stack: keepers[0].stack, size: size}
	if all[key] == nil {
		all[key] = &dealer{keepers, make([]int64, len(keepers))}
	}
	return all[key]
}
