package watchdog

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/uprobe"
)

// The descriptors that the process starts with.
const (
	socketFD = 3 + iota
	processesFD
	heapWindowsFD
	setDetailFD
	entryFD
	exitFD
)

const (
	// silence is how long the tracer may go without a heartbeat. Two late ones are no sign that it has stopped.
	silence = 3 * BeatPeriod
	// samplePeriod is the time over which a cost is then measured.
	samplePeriod = 200 * time.Millisecond
)

// Whichever program has this package can be the watchdog. To take over here, and not in
// main, spares the process the memory that most other packages take as they start.
func init() {
	if len(os.Args) != 1 || os.Args[0] != Name {
		return
	}
	if serve() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

type server struct {
	conn                   *net.UnixConn
	processes, heapWindows *ebpf.Map
	setDetail              *ebpf.Program
	attacher               uprobe.Attacher
	groups                 map[uint64]*heldGroup
}

type heldGroup struct {
	Terms
	// closing is closed when the links are to go.
	closing chan struct{}
	// cost is the kernel's sum at sampledAt, which is zero while there are heartbeats.
	cost      time.Duration
	sampledAt time.Time
}

func serve() error {
	// Whoever signals every process of a service or a job means the tracer, which is followed soon enough.
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP)
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0) // It is only for ps.

	s := server{groups: make(map[uint64]*heldGroup)}
	var errs [6]error
	s.conn, errs[0] = connection(socketFD)
	s.processes, errs[1] = ebpf.NewMapFromFD(processesFD)
	s.heapWindows, errs[2] = ebpf.NewMapFromFD(heapWindowsFD)
	s.setDetail, errs[3] = ebpf.NewProgramFromFD(setDetailFD)
	s.attacher.Entry, errs[4] = ebpf.NewProgramFromFD(entryFD)
	s.attacher.Exit, errs[5] = ebpf.NewProgramFromFD(exitFD)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}

	r := newReceiver(s.conn)
	for deadline := time.Now().Add(silence); ; {
		_ = s.conn.SetReadDeadline(deadline) // The read tells of a closed connection.
		switch m, file, err := r.receive(); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			s.expireCostly()
			deadline = time.Now().Add(samplePeriod)
		case err != nil:
			return nil
		case m.Kind == beat:
			deadline = time.Now().Add(silence)
			for _, g := range s.groups {
				g.sampledAt = time.Time{}
			}
		case m.Kind == attach:
			g := &heldGroup{Terms: m.Terms, closing: make(chan struct{})}
			s.groups[m.Group] = g
			go s.hold(m, file, g.closing)
		case m.Kind == release:
			s.close(m.Group)
		}
	}
}

// hold keeps the links of one group. It has a goroutine of its own, as a link can take long
// to make or close, and a stopped tracer reads no message.
func (s *server) hold(m message, file *os.File, closing <-chan struct{}) {
	attacher := s.attacher
	attacher.Multi = m.Multi
	links, err := attacher.Attach(fmt.Sprint("/proc/self/fd/", file.Fd()), m.Terms.PID, m.Sets...)
	go file.Close()
	go s.reply(message{Kind: attached, Group: m.Group, Errno: errnoOf(err)})

	<-closing
	for _, l := range links {
		_ = l.Close() // Closing a descriptor ends the probe whatever it returns.
	}
	s.reply(message{Kind: closed, Group: m.Group})
}

func errnoOf(err error) unix.Errno {
	switch errno, ok := errors.AsType[unix.Errno](err); {
	case ok || err == nil:
		return errno
	case errors.Is(err, os.ErrNotExist):
		return unix.ESRCH
	}
	return unix.EINVAL
}

func (s *server) reply(m message) {
	_ = send(s.conn, m, nil) // The next read tells if the tracer has gone.
}

// expireCostly leaves the links of a job that is stopped too, or that they hardly slow.
func (s *server) expireCostly() {
	for id, g := range s.groups {
		var state bpf.KernelProcess
		if s.processes.Lookup(uint32(g.PID), &state) != nil {
			continue
		}
		cost, now := time.Duration(state.Cost[g.Category]), time.Now()
		if !g.sampledAt.IsZero() && (cost-g.cost).Seconds() > g.Budget*now.Sub(g.sampledAt).Seconds() {
			s.expire(id)
		}
		g.cost, g.sampledAt = cost, now
	}
}

// expire first tells the kernel side, so that the record shows the gap from when it began.
// What fails here the tracer does again when it hears of the expiry.
func (s *server) expire(id uint64) {
	g := s.groups[id]
	var state bpf.KernelProcess
	switch {
	case s.processes.Lookup(uint32(g.PID), &state) != nil:
	case g.Category == bpf.KernelCostCOST_HEAP:
		_ = s.heapWindows.Delete(state.Id)
	case g.Category == bpf.KernelCostCOST_TENSORS:
		_, _ = s.setDetail.Run(&ebpf.RunOptions{Context: [3]uint64{uint64(g.PID), uint64(state.Id), uint64(bpf.KernelDetailDETAIL_PAUSED)}})
	}
	go s.reply(message{Kind: expired, Group: id})
	s.close(id)
}

func (s *server) close(id uint64) {
	if g := s.groups[id]; g != nil {
		delete(s.groups, id)
		close(g.closing)
	}
}
