package kernel

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/trap"
	"github.com/memphase/memphase/tracer/internal/uprobe"
)

const (
	// inRealCode is how many times more a trap costs a job than it costs a tight loop,
	// which has nothing in the caches and predictors to lose. The job's own steps correct the estimate.
	inRealCode = 3
	// These are usual in a virtual machine, and serve if memphase cannot probe itself.
	usualTrap, usualSingleStep = time.Microsecond, 12 * time.Microsecond
)

// calibrateTraps tells the kernel side what a trap costs on this machine.
func (k *Kernel) calibrateTraps() error {
	emulated, stepped, err := k.timeTraps()
	// On some file systems a probe is accepted, and never fires.
	if err != nil || emulated < usualTrap/20 {
		emulated, stepped = usualTrap, usualSingleStep
	}
	slog.Debug("traps timed", "emulated", emulated, "single_stepped", stepped, "error", err)
	k.bareTrap = emulated
	overhead := inRealCode * emulated
	if err := errors.Join(k.TrapOverhead.Set(uint32(overhead)), k.SingleStepOverhead.Set(uint32(overhead+max(stepped-emulated, 0)))); err != nil {
		return fmt.Errorf("set the price of a trap: %w", err)
	}
	return nil
}

// SetLinkCounts tells the kernel side how many links there are on the probes of CPU and CUDA tensors.
// At each hit the kernel passes over the links of all other processes, which adds to a job's overhead.
func (k *Kernel) SetLinkCounts(cpuTensors, cudaTensors int) error {
	// To pass over this many takes as long as a trap.
	const linksPerTrap = 25
	overhead := func(links int) uint32 { return uint32(time.Duration(max(links-1, 0)) * k.bareTrap / linksPerTrap) }
	if err := errors.Join(k.CpuLinksOverhead.Set(overhead(cpuTensors)), k.CudaLinksOverhead.Set(overhead(cudaTensors))); err != nil {
		return fmt.Errorf("set the price of a trap: %w", err)
	}
	return nil
}

func (k *Kernel) timeTraps() (emulated, stepped time.Duration, err error) {
	offsetOf, err := ownCode()
	if err != nil {
		return 0, 0, err
	}
	first, second := trap.Sites()
	links, err := k.Attacher().Attach(ownExecutable, os.Getpid(), uprobe.Set{Entries: []uprobe.Site{{Offset: offsetOf(first.Address)}, {Offset: offsetOf(second.Address)}}})
	if err != nil {
		return 0, 0, err
	}
	defer k.release(links)
	return first.Time(), second.Time(), nil
}

var ownExecutable = proc.Self().Path("exe")

// ownCode returns a function that converts an address in package trap to an offset in this program's file.
func ownCode() (offsetOf func(address uintptr) uint64, err error) {
	mappings, err := proc.Of(os.Getpid()).Mappings()
	if err != nil {
		return nil, err
	}
	known, _ := trap.Sites()
	i := slices.IndexFunc(mappings, func(m proc.Mapping) bool { return m.Contains(uint64(known.Address)) })
	if i < 0 {
		return nil, errors.New("own code is not mapped")
	}
	return func(address uintptr) uint64 { return uint64(address) - mappings[i].Start + mappings[i].Offset }, nil
}
