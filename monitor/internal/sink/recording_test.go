package sink

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/monitor/internal/recorder"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns the sinks, which have been told of a job with a new recording.
func start(t *testing.T, out *strings.Builder, resumed bool) (Set, *Job) {
	t.Helper()
	config := Config{Console: console.Console{Out: out}, Now: time.Now}
	set, err := Open(config)
	check(t, err)
	r, err := recorder.Create(filepath.Join(t.TempDir(), "job.db"), record.Job{}, 0, config.Console)
	check(t, err)
	job := &Job{Recorder: r, Resumed: resumed}
	set.Start(job)
	return set, job
}

func TestClosingWordsGiveANewName(t *testing.T) {
	for _, renamed := range []bool{false, true} {
		var out strings.Builder
		set, job := start(t, &out, false)
		if renamed {
			check(t, os.Rename(job.Recorder.Path(), job.Recorder.Path()+".new"))
		}
		check(t, set.Finish(job, diagnose.NewAnalysis(record.Job{})))
		path := job.Recorder.Path()
		if strings.Contains(out.String(), "and is now "+path) != renamed || !strings.HasSuffix(out.String(), "memphase report "+path+"\n") {
			t.Errorf("renamed: %t; the messages are:\n%s", renamed, &out)
		}
	}
}

func TestDigestIsDueEachPeriodAndOnResuming(t *testing.T) {
	for _, resumed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			set, job := start(t, new(strings.Builder), resumed)
			hasDigestAfter := func(d time.Duration) bool {
				time.Sleep(d)
				set.Publish([]Update{{Job: job, Analysis: diagnose.NewAnalysis(record.Job{})}})
				synctest.Wait()
				digest, err := recfile.ReadDigest(job.Recorder.Path())
				check(t, err)
				return digest != nil
			}
			if early, late := hasDigestAfter(time.Second), hasDigestAfter(digestPeriod); early != resumed || !late {
				t.Errorf("resumed: %t; a digest early: %t, and late: %t", resumed, early, late)
			}
			check(t, set.Finish(job, diagnose.NewAnalysis(record.Job{})))
		})
	}
}
