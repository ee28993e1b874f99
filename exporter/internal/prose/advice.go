package prose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cause"
)

// This file has the wording for diagnose/advice.go: an entry for each remedy.

// Advice says what to try about a finding. The result may not be printable.
func Advice(f *diagnose.Finding) string {
	a := f.Advice
	var more []string
	for _, remedy := range a.More {
		more = append(more, remedies[remedy])
	}
	text := remedies[a.Remedy]
	if known, ok := cause.Named(string(a.Remedy)); ok {
		text = known.Why + ": " + known.Cure
	}
	switch {
	case a.Remedy == diagnose.FixCauses && f.Postmortem != nil:
		return when(f.Postmortem.Innocent, "this process is not the cause, and was only the last to ask; ") + text + causes(f.Postmortem.Causes)
	case a.Remedy == diagnose.WorkDoesNotFit:
		return text + cmp.Or(strings.Join(more, "; "), "shrink the largest of these, or do this line's work in chunks")
	case a.Remedy == diagnose.LeaveRoom && f.Postmortem != nil:
		text = strings.Replace(text, "{}", count(int64(f.Postmortem.StepsFitted), "step"), 1)
	case a.Remedy == diagnose.EmptyCache:
		a.Subject = cmp.Or(a.Subject, "the phase that needs most")
	}
	return strings.Join(append([]string{strings.Replace(text, "{}", a.Subject, 1)}, more...), "; ")
}

func causes(all []diagnose.Cause) string {
	var names []string
	for _, c := range all {
		name := fmt.Sprintf("see the finding %s", c.Kind)
		if place := diagnose.PlaceOf(c.Site); place != "" {
			name = fmt.Sprintf("%s at %s", c.Kind, lineName(place))
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(all) == 1 {
		return fmt.Sprint(names[0], ", in pid ", all[0].PID)
	}
	return english.OxfordWordSeries(names, "and")
}

// Parts that several remedies share.
const (
	reduceResults = "if results pile up until the phase ends, reduce each to what you need as it comes (the metric, or the argmax)"
	allocateEarly = "allocate the tensors that stay before the large blocks, or keep them on the CPU"
	mallocTrim    = "call ctypes.CDLL(None).malloc_trim(0) after this phase, which takes milliseconds and makes the pages fault in again; "
	smallerCache  = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or garbage_collection_threshold:0.8"
)

// remedies have {} where the advice's Subject goes.
var remedies = map[diagnose.Remedy]string{
	diagnose.RecordedAdvice: "{}",

	diagnose.ResetOutputs: "the notebook keeps what each cell has shown, even after del: run `%reset -f out` and then " +
		"`get_ipython().user_ns_hidden.update(_=0, __=0, ___=0)`, and end such a cell with a semicolon",
	diagnose.ClearTraceback: "the last error keeps the variables of every call that failed: replace it by running `1/0`, and then run `import gc; gc.collect()`",

	diagnose.CapSwellingBuffer: "this line builds a larger buffer each time, as concatenating onto an old result does: cap it, or write it out and start afresh",
	diagnose.FindMissingFree:   "look for a missing free or delete of what this native function allocates, or for the container or object that keeps it",
	diagnose.FindMissingMunmap: "look for a missing munmap of what this native function maps, or for the object that keeps it",
	diagnose.FreeDriverMemory:  "call cudaFree (or close the handle that owns the memory) before the next step, or allocate once and reuse it",
	diagnose.ReusePinnedBuffer: "reuse one pinned buffer, or drop the old ones; PyTorch keeps freed pinned blocks for reuse, by size",
	diagnose.FindHeapHolder:    "find what keeps this line's arrays, bytes or native objects; if it calls a C library, look there for a missing free",
	diagnose.FindObjectHolder:  "find the list, dict or cache that gains small objects in every step, such as a history of metrics, and cap it",
	diagnose.FindMappingHolder: "find what keeps this line's buffers, and close or drop them",
	diagnose.UnlinkSegments:    "unlink each segment and close its mappings when done; if these are a loader's batches, keep a clone and not the batch",
	diagnose.FindGraphHolder:   "find the list, dict or running total that keeps this forward pass's output or its graph; keep .item() or .detach() of only what you need",
	diagnose.FindTensorHolder:  "find the list, dict or attribute that keeps this line's tensors; keep .item() or a summary instead, or cap it with deque(maxlen=...)",
	diagnose.CloseThreads: "close what this line makes, as to drop it is not enough: destroy_process_group(group) for a process group, " +
		"shutdown() or close() for a pool or client; or make it once and reuse it",
	diagnose.AvoidCopyOnWrite: "to read a Python object writes its reference count: keep large lists and dicts as one numpy array, tensor or Arrow table, " +
		"at the price of decoding each item; gc.freeze() before the fork stops only the collector's writes",
	diagnose.CheckCap:          "nothing, if this is a buffer or cache of the size that you meant; else lower its cap",
	diagnose.CompareSmaps:      "compare /proc/PID/smaps at two times, and see the report's notes for what could not be traced",
	diagnose.FindDriverObjects: "look for CUDA graphs, compiled kernels, communicators or library handles that are made again and again: the driver allocates for those by itself",

	diagnose.FindPoolHolder: "these pages lie inside a large mapping, such as the pool of an allocator that a library has built in: " +
		"find what keeps this line's results or buffers, and drop it",
	diagnose.TraceForLine:   "trace for longer, or with --max-overhead 100%, to see which lines make these tensors",
	diagnose.FixOthersFirst: "fix the other growth first, as this may only be what the allocator takes beside it",
	diagnose.CheckBlockSize: "nothing, if there is room for these blocks when they are full; else make them smaller",
	diagnose.CheckResults:   "nothing, if these are the loop's results; for a longer loop, reduce each as it comes, or write it out",

	diagnose.CollectByHand: "something has called gc.disable(): call gc.collect() in every step or every few, on all ranks at once, " +
		"which takes some 100 ms a call (less after gc.freeze()); or break the cycle with a weakref, which costs nothing",
	diagnose.BreakCycle: "break the cycle, with a weakref or a del, which costs nothing: the collector counts objects, not bytes, so large tensors do not make it run sooner; " +
		"until then call gc.collect() every few steps, at some 100 ms a call",

	diagnose.BreakHeldCycle:     "break the cycle, as with a weakref, or call gc.collect() every few steps; see whether a library has called gc.disable()",
	diagnose.DetachGraph:        "put .item() or .detach() on what goes into {}, or run this under torch.no_grad() if it needs no backward pass",
	diagnose.CutChain:           "each link of {} keeps all those before it: cut the chain, or make the link a weakref",
	diagnose.ReleaseFromLibrary: "{} keeps what it is given in every step: reset or close it now and then, or make a new one",
	diagnose.DropOldGradients:   "drop the old entries of {}, or their gradients with zero_grad(set_to_none=True)",
	diagnose.DropHolders:        "no one container grows, so there are ever more of {}: let go of the old ones, or end what keeps them running",
	diagnose.ClearTensors:       "clear {} once it has been used, or cap it; if one number is enough, keep .item() and not a tensor; a view keeps all of its base, so keep its .clone()",
	diagnose.ClearContainer:     "clear {} once it has been used, or cap it",

	diagnose.ZeroGradEarly: "call optimizer.zero_grad(set_to_none=True) straight after optimizer.step(), and before any offload; " +
		"it costs nothing, as the next backward pass makes the gradients anew",
	diagnose.DeleteOutput: "del the variable that keeps this output once it has been used, or move the work into a function that returns only what is needed",
	diagnose.LoadOnOwnDevice: `load with map_location="cpu" or the rank's own device, call torch.cuda.set_device first, and del the loaded copy afterwards; ` +
		"a saved tensor goes back to the GPU that it was saved from",
	diagnose.DropLoadedCopy:      `load or copy it to the host (map_location="cpu", or .cpu()), or del it once load_state_dict has copied from it, which costs nothing`,
	diagnose.KeepOnHost:          "if these tensors are needed later, keep them on the host (.cpu()), which costs a copy; if not, del them as their phase ends",
	diagnose.RetryAfterExcept:    "only set a flag in the except block, and try again after it: Python keeps the exception, and all its frames' tensors, until the block ends",
	diagnose.BackwardEachPass:    "several forward passes are kept at once, as when losses are summed: call backward() on each loss as it comes, and add up only its .detach()",
	diagnose.CapBatch:            "this batch needs far more than the others: cap the tokens in a batch, or split it and accumulate gradients, which costs some speed",
	diagnose.WorkInChunks:        "do this line's work in chunks, or free what it replaces first; chunks cost some speed",
	diagnose.UseNoGrad:           "no backward pass follows this forward pass, so see that it runs under torch.no_grad(), which costs nothing",
	diagnose.ReduceResults:       reduceResults,
	diagnose.ReduceOrMoveResults: reduceResults + ", or move it off the GPU, which costs a copy",
	diagnose.PinOnce: "make one buffer at the start and copy_ into it, or drop the old one before making the new; " +
		"to avoid the padding, split it into pieces of a power of two, or pin plain memory with cudaHostRegister, which is slower to set up",

	diagnose.EmptyCache: "call torch.cuda.empty_cache() after {}, before the other user of the GPU runs; that waits for the GPU, and the cache must then grow again. " +
		"With sizes that vary, PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True keeps it smaller",
	diagnose.AllocateEarly:         allocateEarly,
	diagnose.ExpandOrAllocateEarly: "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which makes growth of the cache slower and can break CUDA IPC; or " + allocateEarly,
	diagnose.ShareStream: "a block can be reused only on the stream that it was allocated on: allocate on one stream, or free what the other stream keeps in its segments, " +
		"or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets PyTorch take the free pages back",
	diagnose.SharePool:         "capture all CUDA graphs into one pool (the pool argument of torch.cuda.graph), and delete the graphs and MemPools that are no longer used",
	diagnose.AvoidRecordStream: "record_stream keeps a freed block until the other stream has caught up: make the streams wait for each other instead, and free it then",
	diagnose.TrimArenas:        mallocTrim + "or set MALLOC_ARENA_MAX=2, which makes threads contend for the heap",
	diagnose.TrimHeap:          mallocTrim + "or set MALLOC_MMAP_THRESHOLD_=65536, so that large blocks get mappings of their own, and with many threads MALLOC_ARENA_MAX=2",

	diagnose.ExpandSegments:  "the reserved memory is too fragmented for this line: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad to fewer sizes",
	diagnose.ReleaseIfShared: "if nothing else needs the GPU at that time, leave the cache alone",
	diagnose.KeepRelease:     "keep the release, which is needed; " + smallerCache + " may keep the cache small enough to do without it",
	diagnose.DropRelease:     "make the release optional and turn it off: here empty_cache is the waste; should room get tight, " + smallerCache + " is the cheaper cure",

	diagnose.FixCauses:          "fix what was holding the memory: ",
	diagnose.AskSender:          "look in the sender's log for its reason",
	diagnose.AcceptRetries:      "nothing, if the job tries sizes until one fits; else each failure costs it the work of that attempt",
	diagnose.EnlargeShm:         "give /dev/shm more room (docker's --shm-size, or a memory emptyDir), or lower the loader's workers or prefetch_factor, which may starve the GPU",
	diagnose.CheckShapes:        "this one request is larger than all there is: check the shapes on this line, or do its work in chunks",
	diagnose.FindCap:            "the GPU had room, so look for a cap such as set_per_process_memory_fraction, or a process that memphase does not trace",
	diagnose.TraceInFull:        "trace the job again with --max-overhead 100%, to see which lines held the GPU, and how much was only cache",
	diagnose.CheckHostLimits:    "check the size that this line asks for, then ulimit -v and -l, vm.overcommit_memory and vm.max_map_count",
	diagnose.ShrinkOrRaiseLimit: "shrink the largest of these, or raise the limit; each loader worker and each rank on the node has a share",
	diagnose.WorkDoesNotFit:     "the work does not fit: ",
	diagnose.LeaveRoom:          "the usual work fits, as {} did before, but leaves too little room for a step that needs somewhat more: cap the largest batch, or leave more room",
	diagnose.FindOtherUser:      "another process has much of this GPU: end it or move it, or trace it too",
	diagnose.CutActivations:     "a smaller micro-batch with gradient accumulation, or activation checkpointing, cuts the activations, at some cost in speed",
	diagnose.CutOptimizerState:  "an 8-bit or sharded optimizer cuts its state, at some cost in precision or traffic",
	diagnose.CutWeights:         "bf16 or sharding cuts the weights",

	diagnose.UnlinkEarly:       "unlink each segment as soon as its users have opened it, or in a finally block; remove these from /dev/shm by hand",
	diagnose.ProtectShm:        "stop that program from clearing /dev/shm while jobs run (for systemd-logind, set RemoveIPC=no), or give the job a /dev/shm of its own",
	diagnose.ShareByDescriptor: "PyTorch's file_descriptor sharing strategy needs no names, but takes a descriptor for each tensor",
}
