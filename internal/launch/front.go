package launch

import (
	"encoding/gob"
	"sync"
	"sync/atomic"
)

// A Front is the process that called [Elevate], as the tracer sees it.
type Front struct {
	statuses *gob.Encoder
	ready    sync.Once
	showing  atomic.Bool
}

// Ready lets [Elevate] return, and so a job start.
func (f *Front) Ready() {
	f.ready.Do(func() { _ = f.statuses.Encode(status{}) }) // The front may be gone.
}

// Show passes a line to [Tracer.Wait]. Call it after Ready. It never waits: a line
// is dropped while the one before is on its way, as the front may be suspended.
func (f *Front) Show(line string) {
	if f.showing.Swap(true) {
		return
	}
	go func() {
		defer f.showing.Store(false)
		_ = f.statuses.Encode(status{Line: line}) // The front may be gone.
	}()
}
