package prose

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func steps(process *diagnose.Process) string {
	if process.Timeline.Cells {
		return english.Plural(process.Timeline.Count, "cell", "")
	}
	return english.Plural(process.Timeline.Count, StepUnit(process), "")
}

// StepUnit is "step", or "window" for a process that has neither a loop nor cells.
func StepUnit(process *diagnose.Process) string {
	if process.Timeline.NoLoop && !process.Timeline.Cells {
		return "window"
	}
	return "step"
}

// stepName returns "step 4" or the like, or "In[4]" for a cell.
func stepName(process *diagnose.Process, number int64) string {
	if process.Timeline.Cells {
		return record.CellName(int(number))
	}
	return fmt.Sprint(StepUnit(process), " ", number)
}

// Describe names a process. The result may not be printable.
func Describe(process *diagnose.Process) string {
	parts := []string{process.Name}
	if role := process.Identity.Role; role != "" && !strings.HasSuffix(process.Name, "::"+role) {
		parts = append(parts, role)
	}
	if process.Rank != record.NoRank && process.Identity.Worker {
		parts = append(parts, fmt.Sprint("worker of rank ", process.Rank))
	} else if process.Rank != record.NoRank {
		parts = append(parts, fmt.Sprint("rank ", process.Rank))
	}
	return fmt.Sprintf("pid %d (%s)", process.PID, strings.Join(parts, ", "))
}

// PoolName is a layer, and its GPU if it has one.
func PoolName(pool record.Pool) string {
	if pool.Device == record.NoDevice {
		return pool.Name()
	}
	return fmt.Sprintf("%s:%d", pool.Name(), pool.Device)
}

// Size gives bytes to three digits.
func Size(bytes int64) string {
	if bytes < 0 {
		return "-" + humanize.IBytesN(-uint64(bytes), 3)
	}
	return humanize.IBytesN(uint64(bytes), 3)
}

// Growth is Size with a sign.
func Growth(bytes int64) string {
	switch {
	case bytes == 0:
		return "-"
	case bytes > 0:
		return "+" + Size(bytes)
	default:
		return Size(bytes)
	}
}

// Percent gives a share as the user has typed it.
func Percent(share float64) string {
	return humanize.FtoaWithDigits(100*share+1e-9, 4) + "%"
}

// Sparkline draws levels, from the lowest to the highest. It stays low if they hardly differ.
func Sparkline(levels []int64) string {
	if len(levels) == 0 {
		return ""
	}
	bars := []rune("▁▂▃▄▅▆▇█")
	low, high := float64(slices.Min(levels)), float64(slices.Max(levels))
	height := max(high-low, math.Abs(high)/200, 1)
	var line []rune
	for _, level := range levels {
		line = append(line, bars[int(math.Round((float64(level)-low)/height*float64(len(bars)-1)))])
	}
	return string(line)
}

func duration(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}

func span(d time.Duration) string {
	if d > time.Minute {
		return d.Round(time.Second).String()
	}
	return d.Round(100 * time.Millisecond).String()
}

// manySteps gives a forecast no more digits than it deserves.
func manySteps(steps float64, process *diagnose.Process) string {
	const endless = 1e12
	unit := math.Pow(10, max(0, math.Floor(math.Log10(max(steps, 1)))-1))
	n := int64(min(math.Round(steps/unit)*unit, endless))
	return humanize.Comma(n) + " " + english.PluralWord(int(n), StepUnit(process), "")
}

func long(seconds float64) string {
	const minute, hour, day, year = 60, 3600, 24 * 3600, 365 * 24 * 3600
	switch {
	case seconds < 2*minute:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 2*hour:
		return fmt.Sprintf("%.0f minutes", seconds/minute)
	case seconds < 2*day:
		return fmt.Sprintf("%.0f hours", seconds/hour)
	case seconds < year:
		return fmt.Sprintf("%.0f days", seconds/day)
	}
	return "over a year"
}

// amount is Size for a figure that cannot be negative but by an error of measurement.
func amount(bytes int64) string { return Size(max(bytes, 0)) }

func count(n int64, noun string) string { return english.Plural(int(n), noun, "") }

// when returns some text if a condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// lineName names the line at a place by its file's base name.
func lineName(place string) string {
	if place == "" {
		return "an unknown line"
	}
	return path.Base(place)
}

func processName(p diagnose.ProcessName) string { return record.ProcessLine(p.PID, p.Name) }

// limitName names a GPU, a cgroup or another limit. device is a process's index for a GPU.
func limitName(scope record.Scope, subject string, device int) string {
	switch {
	case scope == record.DeviceScope && device != record.NoDevice:
		return fmt.Sprint("GPU ", device)
	case scope == record.DeviceScope:
		return "the GPU"
	case scope == record.ShmScope:
		return "/dev/shm"
	case scope == record.CgroupScope && subject != "":
		return "the cgroup"
	default:
		return "the host"
	}
}

// About returns the mark that goes before a figure, if the figure is an estimate.
func About(estimated bool) string { return when(estimated, "~") }
