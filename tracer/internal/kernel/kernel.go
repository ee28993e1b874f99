// Package kernel loads the BPF programs and maps, and has what all their users share: the ring of
// events, the table of changes, the quotas of the tables, and the kernel's clock.
package kernel

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/uprobe"
)

// sampleRate is how many times a second the timer samples a running thread's stack.
// It is prime, so as not to keep step with the job's timers.
const sampleRate = 97

// PageSize is the size of the kernel's pages, in which it counts resident memory.
var PageSize = int64(os.Getpagesize())

// Options say how to load the kernel side.
type Options struct {
	// PerfUprobes rules out uprobe_multi.
	PerfUprobes bool
	// NativeTensors adds native frames to the stacks of tensors.
	NativeTensors bool
	// After is below every id that the kernel gives to a process.
	After uint32
	// TableBudget returns how many bytes the empty tables may take.
	TableBudget func() (int64, error)
	// Fallbacks is [FindFallbacks], except in tests.
	Fallbacks func() Fallbacks
}

// A Kernel holds the loaded programs and maps, and the hooks that all processes share.
type Kernel struct {
	bpf.KernelObjects
	// Multi is set if uprobes are attached with uprobe_multi.
	Multi bool
	// Wakes sees which line wakes each thread of a native pool, and Faults which line copies or first touches
	// a page. Each system call, or each page fault, takes about 50 ns longer meanwhile.
	Wakes, Faults Hook
	// bareTrap is the time that a trap takes in a tight loop.
	bareTrap time.Duration
	// changeTables holds the table that the kernel writes, and then the spare.
	changeTables [2]*ebpf.Map
	changesTaken uint64
	drains       uint32
	// entryBytes estimates what the entries of the largest tables take, as of the last drain.
	entryBytes atomic.Int64
	hooks      []io.Closer
	closing    sync.WaitGroup
}

// Load loads the programs, and attaches the hooks that are not uprobes.
func Load(opts Options) (*Kernel, error) {
	if err := errors.Join(CheckPrivileges(), CheckSupport()); err != nil {
		return nil, err
	}
	budget, err := opts.TableBudget()
	if err != nil {
		return nil, err
	}
	spec, err := bpf.LoadKernel()
	if err != nil {
		return nil, err
	}
	k := &Kernel{Multi: !opts.PerfUprobes && haveSoundUprobeMulti()}
	// The trial forks a child, which could be taken for the job if it ran later.
	tripsSeccomp := returnProbesTripSeccomp()
	slog.Debug("kernel features found", "release", Release(), "uprobe_multi", k.Multi, "return_probes_trip_seccomp", tripsSeccomp)
	if err := k.load(spec, opts, budget); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	// The kernel's types were needed only to load.
	debug.FreeOSMemory()
	if err := errors.Join(k.calibrateTraps(), k.attachHooks()); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

func (k *Kernel) load(spec *ebpf.CollectionSpec, opts Options, tableBudget int64) error {
	namespace, err := pidNamespace()
	if err != nil {
		return err
	}
	if err := errors.Join(
		spec.Variables[bpf.KernelVarPidNamespace].Set(namespace),
		spec.Variables[bpf.KernelVarPageSize].Set(PageSize),
		spec.Variables[bpf.KernelVarNativeTensors].Set(opts.NativeTensors),
		spec.Variables[bpf.KernelVarLastProcessId].Set(opts.After&^1),
	); err != nil {
		return err
	}
	if k.Multi {
		spec.Programs[bpf.KernelProgFunctionEntry].AttachType = ebpf.AttachTraceUprobeMulti
		spec.Programs[bpf.KernelProgFunctionExit].AttachType = ebpf.AttachTraceUprobeMulti
	}
	fallbacks := opts.Fallbacks()
	if err := fallbacks.apply(spec); err != nil {
		return err
	}
	if err := fitTables(spec, tableBudget); err != nil {
		return err
	}
	if err := spec.LoadAndAssign(&k.KernelObjects, nil); err != nil {
		return explainRefusal(err)
	}
	slog.Debug("BPF programs loaded", "programs", len(spec.Programs), "maps", len(spec.Maps),
		"empty_bytes", emptySizeOfAll(spec), "array_loops", fallbacks.ArrayLoops, "fixed_tables", fallbacks.FixedTables)

	for i := range k.changeTables {
		if k.changeTables[i], err = ebpf.NewMap(spec.Maps[bpf.KernelMapChanges].InnerMap); err != nil {
			return fmt.Errorf("create table of changes: %w", err)
		}
	}
	return k.Changes.Put(uint32(0), k.changeTables[0])
}

// explainRefusal adds the cure to an error from loading, and writes the verifier's output to the debug log.
func explainRefusal(err error) error {
	refusal, ok := errors.AsType[*ebpf.VerifierError](err)
	if !ok || len(refusal.Log) == 0 {
		return fmt.Errorf("this kernel refuses the BPF programs (is it locked down, or does seccomp forbid bpf?): %w", err)
	}
	// The error's own text has only the last lines of the log.
	slog.Debug("the verifier has refused a program", "log", fmt.Sprintf("%+v", refusal))
	// Under lockdown, it is the verifier that refuses the helpers which read kernel memory.
	return fmt.Errorf("this kernel's verifier refuses a BPF program (unless the kernel is locked down, run with --verbose and report the log): %w", err)
}

// pidNamespace returns the inode of this process's PID namespace, or zero if
// that is the machine's own.
func pidNamespace() (uint32, error) {
	const initial = 0xeffffffc
	inode, err := proc.Self().Namespace("pid")
	if err != nil {
		return 0, fmt.Errorf("find PID namespace (is /proc mounted for it?): %w", errors.Unwrap(err))
	}
	if inode == initial {
		return 0, nil
	}
	return uint32(inode), nil
}

func (k *Kernel) attachHooks() error {
	k.Wakes.programs, k.Faults.programs = []*ebpf.Program{k.SyscallEntry}, k.FaultHooks()
	for _, program := range []*ebpf.Program{k.ProcessExit, k.ProcessExec, k.ProcessFork, k.OomVictim, k.SignalSent, k.SyscallExit} {
		hook, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return fmt.Errorf("attach %v: %w", program, err)
		}
		k.hooks = append(k.hooks, hook)
	}

	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	for cpu := range cpus {
		// ENODEV is a CPU that is offline.
		if err := k.attachSampler(cpu); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("start the sampling clock on CPU %d: %w", cpu, err)
		}
	}
	return nil
}

func (k *Kernel) attachSampler(cpu int) error {
	attr := unix.PerfEventAttr{
		Type:   unix.PERF_TYPE_SOFTWARE,
		Config: unix.PERF_COUNT_SW_CPU_CLOCK,
		Size:   uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: sampleRate,
		Bits:   unix.PerfBitFreq | unix.PerfBitExcludeKernel,
	}
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return err
	}
	k.hooks = append(k.hooks, descriptor(fd))
	return unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, k.TimerTick.FD())
}

type descriptor int

func (d descriptor) Close() error { return unix.Close(int(d)) }

// Attacher returns the way to attach the programs for uprobes.
func (k *Kernel) Attacher() uprobe.Attacher {
	return uprobe.Attacher{Entry: k.FunctionEntry, Exit: k.FunctionExit, Multi: k.Multi}
}

// CloseLater runs a function that closes links in the background, as each takes about 100 ms. Close waits for it.
func (k *Kernel) CloseLater(closeLinks func()) { k.closing.Go(closeLinks) }

func (k *Kernel) release(links ...io.Closer) {
	for _, l := range links {
		k.CloseLater(func() { _ = l.Close() }) // Closing a descriptor ends the probe whatever it returns.
	}
}

// Close detaches the hooks, and unloads the programs and maps.
func (k *Kernel) Close() error {
	k.release(k.hooks...)
	k.closing.Wait()
	return errors.Join(k.Wakes.closeAfter(0), k.Faults.closeAfter(0), k.KernelObjects.Close(), k.changeTables[0].Close(), k.changeTables[1].Close())
}
