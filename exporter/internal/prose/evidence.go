package prose

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// This file has the wording for [diagnose.Facts]: a case for each type of fact.

// Evidence says what was seen of a finding, in one sentence. The result may not be printable.
func Evidence(f *diagnose.Finding, process *diagnose.Process) string {
	var text strings.Builder
	if f.Summed {
		text.WriteString("of this line alone: ")
	}
	for i, fact := range f.Evidence {
		if _, goesOn := fact.(diagnose.ParentFailed); goesOn {
			text.WriteString(", ")
		} else if i > 0 {
			text.WriteString("; ")
		}
		text.WriteString(clause(fact, StepUnit(process)))
	}
	return text.String()
}

// Notes says what could not be seen of a process, and what that leaves in doubt. The results may not be printable.
func Notes(process *diagnose.Process) []string {
	notes := slices.Clone(process.Notes)
	for _, fact := range slices.Concat(process.Caveats, process.Doubts) {
		notes = append(notes, clause(fact, StepUnit(process)))
	}
	return notes
}

// clause words a fact. unit is what the process's steps are called.
func clause(fact diagnose.Fact, unit string) string {
	step := func(number int64) string { return fmt.Sprint(unit, " ", number) }
	steps := func(n int) string { return english.Plural(n, unit, "") }
	switch f := fact.(type) {
	case diagnose.Recorded:
		return f.Text

	// Growth.
	case diagnose.Rise:
		blocks := "the number of blocks stays the same, but they keep getting larger"
		if f.Blocks > 0 {
			blocks = fmt.Sprintf("%d blocks, of %s on average, were live by then", f.Blocks, amount(f.MeanBlockBytes))
		}
		return trend(f.Trend, unit) + "; " + blocks + when(f.NeverShrank, "; no step ended with less")
	case diagnose.EndedByFailure:
		return fmt.Sprintf("in step %d the GPU was full, and an allocation failed", f.Step)
	case diagnose.RiseBeforeFailure:
		return fmt.Sprintf("grew in each of the %d steps before the failure, which is too few to be sure of a trend", f.Steps)
	case diagnose.Turnover:
		fate := "none was freed"
		if f.Freed > 0 {
			fate = fmt.Sprintf("%s were freed, the last in %s", humanize.Comma(f.Freed), f.LastFreedIn)
		}
		return fmt.Sprintf("of the %s born here by %s, %s", humanize.Comma(f.Born), step(f.Step), fate)
	case diagnose.StepsBlurred:
		return "the steps were too short to be told apart every time"
	case diagnose.EventsLost:
		return fmt.Sprintf("%d events were lost", f.Count)
	case diagnose.LeakedBeforeRestart:
		return amount(f.Bytes) + " more had leaked before memphase was restarted"
	case diagnose.LevelledOff:
		return fmt.Sprintf("%s, and has since held at about %s", trend(f.Trend, unit), amount(f.Bytes))
	case diagnose.UnexplainedRise:
		total := "resident memory"
		if f.OnGPU {
			total = "what NVML says the process holds"
		}
		return fmt.Sprintf("%s rose in each quarter of %s, beyond all that the layers account for", total, steps(f.Steps))

	// Growth of a total, and what bounds it.
	case diagnose.TotalRise:
		return fmt.Sprintf("%s rose steadily from %s to %d, by %s in all", measures[f.Of], step(f.First), f.Last, amount(f.Bytes)) +
			when(f.Explained > f.PerStep/20, fmt.Sprintf("; of its %s a %s, %s has other causes", amount(f.PerStep), unit, amount(f.Explained)))
	case diagnose.InLedgerLine:
		return "most of this is in the ledger's line " + f.Line
	case diagnose.FirstTouches:
		if f.Line != 0 {
			return fmt.Sprintf("this line extended the heap by most of that, and line %d was the first to touch %.0f%% of a sample of the new pages", f.Line, 100*f.Share)
		}
		return fmt.Sprintf("this line was the first to touch %.0f%% of a sample of the new pages, though an allocator may since have given them to other code", 100*f.Share)
	case diagnose.Filling:
		if f.Capped {
			return "the holder has a limit on its length, at which the growth will stop, about " + amount(f.Left) + " from here"
		}
		return "nothing new is allocated: blocks from earlier are being filled, and the growth will stop at their size, " + amount(f.Left) + " from here"
	case diagnose.MostlyUntouched:
		return fmt.Sprintf("resident memory has grown by only %.0f%% of that, as the other pages have not been written", 100*f.Share) +
			when(f.Counted, ", and the rate counts only those that have; if this is an allocator's pool, the line may only have found it full")
	case diagnose.InOtherLoop:
		order := "before"
		if f.Later {
			order = "after"
		}
		return fmt.Sprintf("these are the steps of %s, which ran %s the loop in the tables", f.Loop, order)
	case diagnose.Collected:
		if f.Returned {
			return "the loop then ended, and its function returned what it had collected"
		}
		if f.Loop == "" {
			return "the loop then ended, and the job joined what it had collected"
		}
		return "the loop then ended, and the job went on to " + f.Loop
	case diagnose.TooSlowToMatter:
		return "at this rate it reaches no limit within a month"

	// Growth of tensors that were not watched in every step.
	case diagnose.RiseBetweenGaps:
		return fmt.Sprintf("grew in %d of the %d watched %ss from %s, by %s in all", f.Rises, f.Watched, unit, step(f.First), amount(f.Bytes))
	case diagnose.JumpsBetweenGaps:
		return fmt.Sprintf("jumped by %s every %d %ss from %s, which was seen %d times", amount(f.Bytes), f.Period, unit, step(f.First), f.Seen)
	case diagnose.StillLive:
		return "those blocks are still live"
	case diagnose.CountersGrowToo:
		return "the process's totals grow too"
	case diagnose.RivalSite:
		return lineName(f.Place) + " seems to grow as fast, and the totals cannot tell which of the two does"
	case diagnose.TooSlowToConfirm:
		return "it is too slow for the totals to show whether it was freed while tracing was paused"
	case diagnose.PartlyWatched:
		return fmt.Sprintf("tensors were watched in %d of %s, so the total is an estimate", f.Watched, steps(f.Steps))

	// Growth of the heap, of Python's arenas, of threads and of forks.
	case diagnose.HeapSampled:
		// A few samples of small blocks that come and go can outnumber the large ones that stay.
		if f.Blocks < 1 {
			return fmt.Sprintf("malloc was sampled for %d %ss from %s, in which this line kept about %s more; the heap's total grows too",
				f.Steps, unit, step(f.First), amount(f.MeanBlockBytes))
		}
		return fmt.Sprintf("malloc was sampled for %d %ss from %s, in which this line kept about %s more blocks, of %s on average; the heap's total grows too",
			f.Steps, unit, step(f.First), humanize.Comma(f.Blocks), amount(f.MeanBlockBytes))
	case diagnose.HeapSurvived:
		return fmt.Sprintf("malloc was sampled in short bursts, and this line made %.0f%% of the bytes that were still there "+
			"two %ss later, in %s samples; the heap's total grows too", 100*f.Share, unit, humanize.Comma(f.Samples))
	case diagnose.NetOfFrees:
		return fmt.Sprintf("the samples grew by %s a %s, but older blocks are freed meanwhile, so the rate is that of the heap's total", amount(f.Sampled), unit)
	case diagnose.StepsMerged:
		return "outside that time the steps were too short to count"
	case diagnose.InJumps:
		return fmt.Sprintf("it jumped by %s every %d %ss", amount(f.Bytes), f.Period, unit)
	case diagnose.HeapEndJumps:
		return fmt.Sprintf("the end of the heap, pushed by this line, %s; the blocks in use grow too", trend(f.Trend, unit))
	case diagnose.HeapLevelledOff:
		return fmt.Sprintf("the heap's blocks grew by %s after the first %s, and hardly at all in the later half of the time; "+
			"this line extended the heap most", amount(f.Bytes), unit)
	case diagnose.ArenaJumps:
		return "this line's share of Python's arenas of small objects " + trend(f.Trend, unit)
	case diagnose.ArenaRise:
		text := fmt.Sprintf("Python's arenas of small objects %s; this line asked for %d%% of them", trend(f.Trend, unit), f.Percent)
		if f.Churn {
			return text + ", but short-lived objects fill and empty arenas too, so it may not be the cause"
		}
		return text + when(f.Slow, ", but at this rate whichever line finds the arenas full is blamed")
	case diagnose.LikelierSite:
		return fmt.Sprintf("look first at %s, which leaks %s", lineName(f.Place), f.Layer)
	case diagnose.ThreadRise:
		return "the number of threads " + trend(f.Trend, unit)
	case diagnose.ThreadsRunning:
		return fmt.Sprintf("%d threads that this line started are still running (%s)", f.Threads, perStep(f.PerStep, unit)) +
			when(f.Descriptors > 0, fmt.Sprintf(", and the process has %d descriptors open, up from %d", f.Descriptors, f.DescriptorsBefore))
	case diagnose.CopyOnWrite:
		return fmt.Sprintf("copy-on-write: over %s this fork has copied %s of its parent's pages, and may copy %s more; its RSS hides that, having moved by only %s",
			steps(f.Steps), amount(f.Copied), amount(f.Inherited), amount(f.ResidentChange))
	case diagnose.ShareOfCopies:
		return fmt.Sprintf("this line caused %.0f%% of a sample of the copies", 100*f.Share)

	// Python's collector.
	case diagnose.Collector:
		return collector(f)
	case diagnose.DiedInCollector:
		return amount(f.Bytes) + " more from this line was freed by the garbage collector"
	case diagnose.ProbablyGarbage:
		return fmt.Sprintf("it is probably garbage, as %s; neither a collection nor a search has proved that", collector(f.Collector))
	case diagnose.OutlivedCollections:
		return "it outlived " + count(f.Count, "full collection")
	case diagnose.Sawtooth:
		return fmt.Sprintf("a sawtooth: up to %s piles up between collections; over %s, the collector freed %s, in %d of them",
			amount(f.Height), steps(f.Steps), amount(f.Freed), f.StepsWithFrees)

	// Memory that is held, and peaks.
	case diagnose.HeldPastUse:
		past, now := "the end of its step", "a phase that is not known"
		if f.PastUpdate {
			past = "the optimizer's update"
		}
		if f.PhaseKnown {
			now = f.Phase
		}
		return fmt.Sprintf("%s, born in %s, outlived %s and were still there in %s, in %s; constant, not growing",
			count(f.Tensors, "tensor"), step(f.BornIn), past, now, step(f.Step))
	case diagnose.LeftOver:
		return fmt.Sprintf("%s, the first born in %s, outlived their phase and were still there in %s, in %s; the %s before had done without them",
			count(f.Tensors, "tensor"), step(f.BornIn), f.Phase, step(f.Step), count(int64(f.StepsBefore), "step"))
	case diagnose.CopyFromSetUp:
		how := "copied"
		if f.Loaded {
			how = "loaded"
		}
		return fmt.Sprintf("set-up %s %s onto the GPU, beside %s of the model's own, and the copy was still there in %s", how, count(f.Tensors, "tensor"), amount(f.Beside), step(f.Step))
	case diagnose.FromFailedCall:
		tensors := "the tensors"
		if f.Tensors > 0 {
			tensors = count(f.Tensors, "tensor")
		}
		return fmt.Sprintf("the call at %s ran out of memory in %s, and %s made in it stayed while the job tried again", lineName(f.Call), step(f.Step), tensors)
	case diagnose.LineInferred:
		return "the line is inferred, as tensors were not being traced when these blocks were made"
	case diagnose.ShareOfPeak:
		return fmt.Sprintf("that is %d%% of the peak", f.Percent)
	case diagnose.OnOtherGPU:
		return fmt.Sprintf("%s on GPU %d, a device that this process does not train on: it works on GPU %d; they were still there in %s",
			count(f.Tensors, "tensor"), f.Device, f.Home, step(f.Step))
	case diagnose.ShortPeak:
		return fmt.Sprintf("in %s %s reached %s, of which %s was temporary, while a usual step's temporaries are %s; the peak holds %s in %s from this line",
			step(f.Step), f.Layer, amount(f.Peak), amount(f.Temporary), amount(f.Usual), amount(f.SiteBytes), count(f.SiteBlocks, "block"))
	case diagnose.NewPinnedBuffer:
		return fmt.Sprintf("in %s this line needed a new pinned buffer while the earlier ones lived or were too small, and now has %s; it is no leak, "+
			"but PyTorch keeps freed pinned memory for reuse", step(f.Step), count(f.Blocks, "block")) +
			when(f.Padded, ", and rounds each request up to a power of two, so up to half may be padding")

	// Free memory that an allocator keeps.
	case diagnose.IdleCache:
		return fmt.Sprintf("in %s it had %s allocated, and %s reserved but unallocated: empty_cache would return %s, and %s is fragmented",
			step(f.Step), amount(f.Live), amount(f.Cache), amount(f.Returnable), amount(f.Pinned))
	case diagnose.CacheUnusable:
		return fmt.Sprintf("in %s PyTorch had %s reserved but unallocated, %s", step(f.Step), amount(f.Bytes), cacheObstacles[f.Obstacle])
	case diagnose.CacheUndecided:
		return fmt.Sprintf("for %s in older or private segments it is not known whether empty_cache would return it", amount(f.Bytes))
	case diagnose.GrewCache:
		return fmt.Sprintf("this line grew the cache most, by %s in %s; it is no leak", amount(f.Bytes), count(f.Segments, "segment"))
	case diagnose.PinnedCache:
		return fmt.Sprintf("in %s PyTorch had %s reserved but unallocated, in segments that tensors still use a part of, so empty_cache cannot return it", step(f.Step), amount(f.Bytes))
	case diagnose.NoPieceFits:
		return "no piece of it could hold " + amount(f.Wanted)
	case diagnose.PinsSegments:
		return fmt.Sprintf("this line's blocks are the oldest in %s, and pin %s, the first since %s", count(f.Segments, "segment"), amount(f.Bytes), step(f.Since))
	case diagnose.PinnedByUnseen:
		return fmt.Sprintf("the births of the blocks that pin %s were not seen; they are likely this holder's %s, of which %s was allocated in a pause of the probes",
			count(f.Segments, "segment"), count(f.Blocks, "tensor"), amount(f.Bytes))
	case diagnose.HeapKept:
		where := "which lie between them"
		if f.InThreadArenas {
			where = fmt.Sprintf("in the arenas of its %d threads", f.Threads)
		}
		return fmt.Sprintf("glibc keeps %s of freed pages beside %s in use, %s", amount(f.Kept), amount(f.InUse), where)
	case diagnose.ExtendedHeap:
		return fmt.Sprintf("this line extended the heap most (%.0f%%)", 100*f.Share)
	case diagnose.KeptHeapRises:
		return "that keeps rising"
	case diagnose.PinsHeapPages:
		return fmt.Sprintf("glibc also keeps %s of freed pages, which such blocks pin", amount(f.Bytes)) + when(f.Counted, ", and their growth is in the rate")
	case diagnose.SurvivorsFrom:
		return "the small blocks that survive come from " + lineName(f.Place)

	// Giving device memory back.
	case diagnose.ReleaseCost:
		return fmt.Sprintf("in %d of %s this line gave about %s back to the driver; that took %v with any wait for the GPU, and to grow again %v: %.0f%% of the time",
			f.Times, steps(f.Steps), amount(f.Bytes), f.Freeing.Round(time.Millisecond), f.Regrowing.Round(time.Millisecond), 100*f.Share)
	case diagnose.ReleasedByAllocator:
		return "PyTorch did so by itself, as the driver had refused it " + count(f.Refusals, "time")
	case diagnose.NeighboursUnknown:
		return "without NVML it is not known whether another process needed the room"
	case diagnose.Neighbours:
		return fmt.Sprintf("others took up to %s, and would %shave fitted without: it would have come to %s of %s",
			amount(f.Others), when(f.Together > f.Limit, "not "), amount(f.Together), amount(f.Limit))
	case diagnose.RankNeedsRoom:
		return fmt.Sprintf("but pid %d needs the room", f.PID)

	// Limits and failures.
	case diagnose.NearLimit:
		return fmt.Sprintf("%s was %d%% full", limitName(f.Scope, f.Subject, f.Device), f.Percent)
	case diagnose.PresentAtFailure:
		who := "the process"
		if f.Other != nil {
			who = processName(*f.Other)
		}
		if f.Missing > 0 {
			return fmt.Sprintf("%s was missing when %s ran out of memory", amount(f.Missing), who)
		}
		return fmt.Sprintf("it was there when %s ran out of memory", who)
	case diagnose.Failure:
		return failure(f, step(f.Step))
	case diagnose.LimitUsage:
		if f.Scope == record.ShmScope {
			return fmt.Sprintf("/dev/shm has room for %s, of which %s was in use a moment later", amount(f.Limit), amount(f.Used))
		}
		return fmt.Sprintf("%s had %s of %s in use", limitName(f.Scope, f.Subject, f.Device), amount(f.Used-f.FileCache), amount(f.Limit)) +
			when(f.Scope == record.CgroupScope && f.Subject != "", fmt.Sprintf(", and %s of file cache, which the kernel can drop", amount(f.FileCache)))
	case diagnose.PeakBefore:
		return fmt.Sprintf("the process had %s in %s, and at most %s in the step before", amount(f.Bytes), f.Layer, amount(f.Before))
	case diagnose.AllocatorTotals:
		return fmt.Sprintf("PyTorch had %s allocated, and %s reserved but unallocated", amount(f.Allocated), amount(f.Cache))
	case diagnose.FailedInPause:
		return "its tensors were not being watched just then, to keep to --max-overhead, so they have no lines here"
	case diagnose.LateOptimizerState:
		return fmt.Sprintf("%s of the optimizer's state, from %s, had only just been made for parameters in their first update, and stays", amount(f.Bytes), lineName(f.Place))
	case diagnose.SmallVictim:
		return "it had little memory itself, so the sender may have had another reason"
	case diagnose.Outcome:
		return outcome(f)
	case diagnose.ParentFailed:
		return "but its parent then failed"

	// Shared memory.
	case diagnose.FilesLeft:
		return fmt.Sprintf("%s in /dev/shm, such as %s, still had a name when the process had ended; that memory stays taken until someone unlinks it",
			count(int64(f.Count), "file"), f.Example)
	case diagnose.UnlinkedFromOutside:
		who := processName(f.By)
		if f.By.PID == 0 {
			who = f.By.Name
		}
		return fmt.Sprintf("%s, which is not part of the job, unlinked %s at %s UTC, in %s", who, f.File, f.Time.UTC().Format(time.TimeOnly), step(f.Step)) +
			when(f.More > 0, fmt.Sprintf(", and %d more from this line", f.More))
	case diagnose.StillMapped:
		var names []string
		for _, user := range f.Users {
			names = append(names, processName(user))
		}
		return english.OxfordWordSeries(names, "and") + " had mapped it, and still ran"
	case diagnose.UnlinkFailed:
		return fmt.Sprintf("the job then failed to unlink it %s (%v)", count(int64(f.Count), "time"), syscall.Errno(f.Errno)) +
			when(f.Died != 0, fmt.Sprintf(", and pid %d died", f.Died))

	// A process as a whole.
	case diagnose.MallocProbed:
		return "the heap grew, so malloc was probed for a while, which slowed the steps of that time"
	case diagnose.StillRising:
		outlook := "and may yet level off"
		if f.Steady {
			outlook = "and is rising still: trace for longer to tell a leak from a warm-up"
		}
		return fmt.Sprintf("%s rose by %s after %s, %s", measures[f.Of], amount(f.Bytes), step(f.Since), outlook)
	case diagnose.UnblamedHeapGrowth:
		return fmt.Sprintf("the heap's blocks grew by %s and were still growing, though no line could be blamed: "+
			"the growth may be too rare to show while malloc was sampled, or the steps too costly to sample", amount(f.Bytes))
	case diagnose.CPUTensorsAsHeap:
		return "a CPU tensor that was allocated before or during a pause in tracing counts as heap"
	case diagnose.CPUTensorsEstimated:
		return "from the first pause on, the level of cpu-tensor is an estimate, from lists of the live tensors that may be some seconds old"
	case diagnose.CUDATensorsStale:
		return "in a pause cuda-tensor stays as it was last seen, so only its sum with cuda-cache is right"
	case diagnose.GapsHideLeaks:
		return fmt.Sprintf("to save overhead, tensors were watched in full in %d of %s; "+
			"a slow or rare leak of them takes longer to show", f.Watched, steps(f.Steps))
	}
	return ""
}

var cacheObstacles = map[diagnose.CacheObstacle]string{
	diagnose.OnOtherStream:  "in pieces large enough for the request, so they were another stream's, or over max_split_size_mb",
	diagnose.InPrivatePool:  "in private pools, such as those of CUDA graphs, which serve no other allocation",
	diagnose.AwaitingStream: "in blocks that another stream might still have been using",
}

func trend(t diagnose.Trend, unit string) string {
	var how string
	switch t.Pattern {
	case diagnose.EveryStep:
		how = "grew in every " + unit
	case diagnose.Jumps:
		how = fmt.Sprintf("jumped by %s every %d %ss", amount(t.JumpBytes), t.Period, unit)
	default:
		how = fmt.Sprintf("reached a lasting new high %d times", t.Rises)
	}
	return fmt.Sprintf("%s from %s %d to %d, of %d seen", how, unit, t.First, t.Last, t.Seen)
}

func collector(c diagnose.Collector) string {
	runs := "has not run meanwhile"
	if c.Runs > 0 {
		runs = fmt.Sprintf("ran %s meanwhile, %d of them in full", count(c.Runs, "time"), c.FullRuns)
	}
	switch {
	case !c.Known:
		return "the state of Python's collector could not be read"
	case c.On:
		return "Python's collector is on, and " + runs
	default:
		return "Python's collector is off, and " + runs
	}
}

func failure(f diagnose.Failure, step string) string {
	switch {
	case f.FailureKind == record.OOMKilled:
		return fmt.Sprintf("the kernel's OOM killer ended it in %s, when %s needed a page", step, processName(f.Sender))
	case f.FailureKind == record.Signalled:
		return fmt.Sprintf("%s sent it SIGKILL in %s", processName(f.Sender), step)
	case f.FailureKind == record.BusError:
		return "it got SIGBUS in " + step
	case f.Count > 1:
		return fmt.Sprintf("allocations failed %d times, the last in %s", f.Count, step)
	}
	return "an allocation failed in " + step
}

func outcome(o diagnose.Outcome) string {
	switch {
	case o.Recovered:
		return "the process caught the error, and went on"
	case o.Ending == record.Exited && o.Status == 0:
		return "the process caught the error, and ended with status 0"
	case o.Ending == record.Exited:
		return fmt.Sprintf("the process ended with status %d", o.Status)
	case o.Ending == record.Killed:
		return fmt.Sprintf("the process was then ended by signal %d", o.Status)
	}
	return "it has not been seen to go on"
}
