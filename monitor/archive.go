package monitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// An archive is a node's folder of recordings. It touches only those that a node
// of the same name has made.
type archive struct {
	console
	path string
	// limit is on the whole folder, and maxSize, unless it is zero, on each recording.
	limit, maxSize int64
	lock           *os.File
	// dossiers are oldest first.
	dossiers []*dossier
	// lastProcess is the highest ID in the recordings that were there at the start.
	lastProcess         record.ProcessID
	openedAt, checkedAt time.Time
}

var (
	recordingFile = regexp.MustCompile(`^job-\d{8}-\d{6}-([^-]*)-.*\.db$`)
	unsafeInName  = regexp.MustCompile(`[^\w.]+`)
)

// fileWord turns a name that a job has chosen into part of a file's name.
func fileWord(name string) string {
	word := unsafeInName.ReplaceAllString(name, "_")
	return strings.Trim(word[max(0, len(word)-40):], "_.")
}

func openArchive(m *Monitor, path string, limit int64) (*archive, error) {
	a := &archive{console: console{m.Log}, path: path, limit: limit, maxSize: m.trimSize(), openedAt: time.Now()}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		// The owners of jobs must get to their recordings, whatever the umask.
		if err := os.Mkdir(path, 0o755); err != nil {
			return nil, fmt.Errorf("%w: name a folder for the recordings with -o", err)
		}
		if err := errors.Join(openToAll(path), m.own(path)); err != nil {
			return nil, err
		}
	}
	if err := a.takeLock(m.host()); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		a.close()
		return nil, fmt.Errorf("%w: name another folder with -o", err)
	}
	for _, entry := range entries {
		if name := recordingFile.FindStringSubmatch(entry.Name()); name != nil && name[1] == fileWord(m.host()) && entry.Type().IsRegular() {
			a.adopt(filepath.Join(path, entry.Name()))
		}
	}
	return a, nil
}

// takeLock keeps a second service out, but not those of other nodes that share the folder.
func (a *archive) takeLock(host string) (err error) {
	a.lock, err = os.OpenFile(filepath.Join(a.path, ".lock-"+fileWord(host)), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return fmt.Errorf("%w: name a folder that can be written with -o", err)
	}
	// Some cluster file systems have no locks, which is no reason not to record.
	if errors.Is(unix.Flock(int(a.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		a.close()
		return fmt.Errorf("another memphase node records into %s: stop it, or name another folder with -o", a.path)
	}
	return nil
}

func (a *archive) close() {
	_ = a.lock.Close() // It is empty.
}

// adopt counts an earlier recording, and learns who belongs in it if it can be trusted.
func (a *archive) adopt(path string) {
	d := &dossier{path: path, uid: -1, survivors: make(map[int]time.Time)}
	d.measure()
	if a.dossiers = append(a.dossiers, d); !onlyOursToWrite(path) {
		return
	}
	head, err := record.ReadHead(path)
	if err != nil {
		a.warn(err)
		return
	}
	for _, h := range head.Processes {
		p := &h.Process
		if d.note(p); d.uid < 0 {
			d.uid = p.Identity.UID
		}
		if a.lastProcess = max(a.lastProcess, p.ID); (p.Ending == "" || p.Ending == record.Detached) && ranAt(p.PID, p.End) {
			d.survivors[p.PID] = p.End
		}
	}
}

// ranAt reports whether the process that has a PID now had it at some time.
func ranAt(pid int, then time.Time) bool {
	born := tracer.Born(pid)
	return !born.IsZero() && born.Before(then)
}

// find returns the latest recording that has the job of a process, or the process itself.
func (a *archive) find(p *record.Process) *dossier {
	// A name such as a host and port comes again in unrelated runs.
	const recent = 10 * time.Minute
	for _, d := range slices.Backward(a.dossiers) {
		if d.uid != p.Identity.UID {
			continue
		}
		if seen, ok := d.survivors[p.PID]; ok && p.Late && ranAt(p.PID, seen) {
			return d
		}
		if d.identity != "" && d.identity == p.Identity.Job && (d.job != nil || time.Since(d.modified) < recent) {
			return d
		}
	}
	return nil
}

// create starts a recording for the job of a process. The file is made at the
// first flush that finds room for it.
func (a *archive) create(job record.Job, p *record.Process) (*dossier, *store) {
	stem := fmt.Sprintf("job-%s-%s-%s", job.Start.Format("20060102-150405"), fileWord(job.Host), fileWord(job.Name))
	d := &dossier{uid: p.Identity.UID, path: filepath.Join(a.path, fmt.Sprintf("%s-%d.db", stem, p.PID))}
	if slices.ContainsFunc(a.dossiers, func(other *dossier) bool { return other.path == d.path }) {
		d.path = filepath.Join(a.path, fmt.Sprintf("%s-%.6s-%d.db", stem, job.ID, p.PID))
	}
	a.dossiers, a.checkedAt = append(a.dossiers, d), time.Time{}

	path, uid := d.path, d.uid
	return d, &store{console: a.console, path: path, digestedAt: time.Now(), create: func() (*record.Writer, error) {
		writer, err := record.Create(path, job)
		if err != nil {
			return nil, err
		}
		if err := letRead(path, uid); err != nil {
			a.say("only root can read %s: %v", path, err)
		}
		return writer, nil
	}}
}

func (a *archive) reopen(d *dossier) (*store, *record.Recording, error) {
	if !onlyOursToWrite(d.path) {
		return nil, nil, fmt.Errorf("%s is gone, or others could have changed it", d.path)
	}
	a.checkedAt = time.Time{}
	return reopenStore(d.path, a.console)
}
