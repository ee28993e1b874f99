package sink

import (
	"cmp"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/monitor/internal/console"
)

// digestPeriod is how far a reader of a large recording can lag. A digest takes time on the loop.
const digestPeriod = time.Minute

// A recordingSink adds digests to a job's recording, ends it, and tells the user where it is.
type recordingSink struct {
	nop
	console console.Console
	now     func() time.Time
	// endpoint is the value of --otlp-endpoint.
	endpoint   string
	digestedAt perJob[time.Time]
}

func (s *recordingSink) Start(job *Job) {
	if job.Resumed {
		// To reopen a recording removes its digest, so a new one is due at once.
		s.digestedAt.set(job, time.Time{})
	} else {
		s.digestedAt.set(job, s.now())
	}
}

func (s *recordingSink) Publish(updates []Update) {
	for _, u := range updates {
		if s.now().Sub(s.digestedAt.get(u.Job)) > digestPeriod {
			queueDigest(u.Job, u.Analysis.Report)
			s.digestedAt.set(u.Job, s.now())
			u.Job.Recorder.Flush()
		}
	}
}

func queueDigest(job *Job, report *diagnose.Report) {
	job.Recorder.SetDigest(digest.Encode(report, job.Recorder.EarlierDigest()))
}

// Finish makes the recording whole before any sink waits for a back end. The file stays
// open for that time, so that it can note which spans have arrived.
func (s *recordingSink) Finish(job *Job, last *diagnose.Analysis) func() error {
	s.digestedAt.delete(job)
	if job.Empty {
		err := job.Recorder.Discard()
		return func() error { return err }
	}
	queueDigest(job, last.Report)
	endErr := job.Recorder.End()
	return func() error {
		path, closeErr := job.Recorder.Close()
		s.sayWhatNext(job, path)
		return cmp.Or(endErr, closeErr)
	}
}

// sayWhatNext tells the user what to type to read the recording at path, which is empty if there is none.
func (s *recordingSink) sayWhatNext(job *Job, path string) {
	if path == "" {
		if job.exportErr != nil {
			s.console.Warn(job.exportErr)
		}
		return
	}
	if job.exportErr != nil {
		flag := ""
		if s.endpoint != "" {
			flag = " --otlp-endpoint " + printable.ShellWord(s.endpoint)
		}
		s.console.Say("%v; to send the rest later: memphase report --format otlp %s%s", job.exportErr, printable.ShellWord(path), flag)
	}
	if job.Recorder.Displaced() {
		s.console.Say("the recording was moved or removed while it was being written, and is now %s", path)
	}
	s.console.Say("for the whole report: memphase report %s", printable.ShellWord(path))
}
