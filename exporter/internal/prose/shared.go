package prose

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

const reportedFiles, summaryFiles = 12, 3

func writeSharedFiles(p *page, report *diagnose.Report) {
	files := slices.DeleteFunc(slices.Clone(report.SharedFiles), func(f diagnose.SharedFile) bool {
		return f.Size <= diagnose.TinyFile || p.summary && !f.Anomalous()
	})
	if len(files) == 0 {
		return
	}
	var left, leftBytes int64
	for _, f := range files {
		if f.LeftBehind {
			left, leftBytes = left+1, leftBytes+f.Size
		}
	}
	if left > 0 {
		p.title("shared memory: %s in %s was left behind", Size(leftBytes), english.Plural(int(left), "file", ""))
	} else {
		p.title("shared memory")
	}

	shown := p.limit(min(len(files), reportedFiles), summaryFiles)
	// Those that came and went as they should are only examples.
	for shown > summaryFiles && files[shown-1].Gone && !files[shown-1].Anomalous() {
		shown--
	}
	for _, f := range files[:shown] {
		p.remark("%s   %s", f.Name, Size(f.Size))
		p.field("", strings.Join(fileEvents(&f), "; "))
	}
	if more := len(files) - shown; more > 0 {
		p.remark("and %d more, which --format json lists", more)
	}
	p.space()
}

func fileEvents(f *diagnose.SharedFile) (events []string) {
	if f.Creator == 0 {
		events = append(events, "its creation was not seen")
	} else {
		events = append(events, fmt.Sprintf("made by pid %d%s, %s", f.Creator, when(f.Phase != "", " in "+f.Phase), ShortPlace(f.Site)))
	}
	for i, pids := range [][]int{f.Mappers, f.Holders} {
		if len(pids) > 0 {
			events = append(events, []string{"was mapped by ", "was held open by "}[i]+strings.Trim(fmt.Sprint(pids), "[]"))
		}
	}
	if f.Unlink != nil {
		events = append(events, "unlinked by "+unlinker(f.Unlink))
	}
	if u := f.FailedUnlink; u != nil {
		events = append(events, fmt.Sprintf("%s failed, the last by %s: %v", english.Plural(f.FailedUnlinks, "unlink", ""), unlinker(u), syscall.Errno(u.Errno)))
	}
	switch {
	case f.LeftBehind:
		return append(events, "left behind")
	case f.Gone:
		return append(events, "gone")
	default:
		return append(events, "still there")
	}
}

func unlinker(u *record.Unlink) string {
	who := fmt.Sprintf("pid %d (%s)", u.PID, u.Program)
	if u.PID == 0 {
		who = u.Program
	}
	if u.Outside {
		who += ", from outside the job,"
	}
	return who + " at " + u.Time.Local().Format("15:04:05")
}
