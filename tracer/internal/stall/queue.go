// Package stall keeps a call that hangs from holding up anything but the process that it is about.
//
// A read of /proc/PID/maps or /proc/PID/mem waits for as long as the process's mmap lock is
// held, and a read of its libraries for as long as their file system does not answer. Neither
// can be cancelled, so such calls run on goroutines of their own, which can be left behind.
package stall

import (
	"errors"
	"io"
	"iter"
	"sync"
	"time"
)

// ErrStuck is returned for a call that was given up on, and for every later one until that call returns.
var ErrStuck = errors.New("the process, or a file system under it, does not answer")

// maxBacklog bounds the bytes of the tasks that wait behind a call. Past it, and past [Scheduler.SharedBacklog], the call is given up on.
const maxBacklog = 16 << 20

// A Scheduler runs the tasks of its queues one at a time, under one lock. All methods, and [Wait], need that lock held.
type Scheduler struct {
	Lock sync.Locker
	// Patience is how long a call may keep all queues waiting, and Limit how long its own. Zero is for ever.
	Patience, Limit time.Duration
	// SharedBacklog is how many bytes of tasks may wait in all queues together before any is held to its own bound.
	SharedBacklog int

	blocked, backlog int
}

// patience is short once a queue is blocked, since what hangs one process often hangs many.
func (s *Scheduler) patience() time.Duration {
	const shortened = 50
	if s.blocked > 0 {
		return s.Patience / shortened
	}
	return s.Patience
}

// A Queue runs the tasks of one process, in order. As a rule each has ended when Do
// returns. Only while one waits for a slow call do the later ones pile up.
type Queue struct {
	scheduler *Scheduler
	// recovered is run as a task when a call that was given up on has returned.
	recovered func()

	tasks   []func()
	backlog int
	// The tasks run as a coroutine, so that one can be left in the middle. resume is nil until there has been any.
	resume  func() (struct{}, bool)
	stop    func()
	suspend func(struct{}) bool
	running bool

	// blocker is what the queue waits for, or nil.
	blocker *blocker
	stuck   bool
	closed  bool
}

// A blocker is only an identity. It has a size so that no two have one address.
type blocker struct{ _ byte }

// NewQueue returns a queue, which must be closed.
func (s *Scheduler) NewQueue(recovered func()) *Queue {
	return &Queue{scheduler: s, recovered: recovered}
}

// Do runs a task, now or once the queue is no longer blocked. size is the memory that the task keeps alive.
// It must not be called on a goroutine that is locked to its thread.
func (q *Queue) Do(size int, task func()) {
	if q.closed {
		return
	}
	q.tasks = append(q.tasks, task)
	q.setBacklog(q.backlog + size)
	if q.backlog > maxBacklog && q.scheduler.backlog > q.scheduler.SharedBacklog {
		q.GiveUp()
	}
	q.run()
}

// DoAfter runs a task after a delay, unless the queue is closed by then.
func (q *Queue) DoAfter(delay time.Duration, task func()) {
	time.AfterFunc(delay, func() {
		q.scheduler.Lock.Lock()
		defer q.scheduler.Lock.Unlock()
		q.Do(0, task)
	})
}

func (q *Queue) setBacklog(bytes int) {
	q.scheduler.backlog += bytes - q.backlog
	q.backlog = bytes
}

func (q *Queue) run() {
	if q.running || q.blocker != nil || q.closed {
		return
	}
	if q.resume == nil {
		q.resume, q.stop = iter.Pull(q.work)
	}
	q.running = true
	q.resume()
	q.running = false
}

func (q *Queue) work(suspend func(struct{}) bool) {
	q.suspend = suspend
	for more := true; more; more = suspend(struct{}{}) {
		for i := 0; i < len(q.tasks); i++ {
			task := q.tasks[i]
			q.tasks[i] = nil
			task()
		}
		q.tasks = q.tasks[:0]
		q.setBacklog(0)
	}
}

// Hold blocks the queue until release is called. It must not be called from one of the queue's tasks.
func (q *Queue) Hold() (release func()) {
	b := q.block()
	return func() { q.unblock(b) }
}

func (q *Queue) block() *blocker {
	q.blocker = new(blocker)
	q.scheduler.blocked++
	return q.blocker
}

func (q *Queue) unblock(b *blocker) {
	if b != nil && q.blocker == b {
		q.blocker = nil
		q.scheduler.blocked--
		q.run()
	}
}

// Blocked reports whether tasks have to wait.
func (q *Queue) Blocked() bool { return q.blocker != nil }

// HalfFull reports whether the waiting tasks take half of the queue's own bound.
func (q *Queue) HalfFull() bool { return q.backlog > maxBacklog/2 }

// Stuck reports whether a call that was given up on has yet to return.
func (q *Queue) Stuck() bool { return q.stuck }

// GiveUp runs the tasks that are waiting, without the result that blocks them.
func (q *Queue) GiveUp() { q.unblock(q.blocker) }

// Close drops the tasks that are waiting.
func (q *Queue) Close() {
	if q.closed {
		return
	}
	q.closed = true
	q.setBacklog(0)
	switch {
	case q.blocker != nil:
		// A task that has begun stays suspended, as it must not go on.
		q.blocker, q.tasks = nil, nil
		q.scheduler.blocked--
	case q.stop != nil:
		q.stop()
	}
}

// Wait makes a call that may hang, from a task of the queue. If the call is slow, the lock is
// let go of meanwhile. The call must use nothing that the lock guards, as it may outlast the task.
// A result that comes too late is closed, if it is an [io.Closer].
func Wait[T any](q *Queue, call func() (T, error)) (T, error) {
	var none, result T
	if q.stuck {
		return none, ErrStuck
	}
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call()
	}()
	if endsWithin(done, q.scheduler.patience()) {
		return result, err
	}

	b, lock := q.block(), q.scheduler.Lock
	taken := false
	go func() {
		endsWithin(done, q.scheduler.Limit)
		lock.Lock()
		q.unblock(b)
		lock.Unlock()

		<-done
		lock.Lock()
		defer lock.Unlock()
		if taken {
			return
		}
		if closer, ok := any(result).(io.Closer); ok && err == nil {
			go closer.Close()
		}
		q.stuck = false
		q.Do(0, q.recovered)
	}()
	q.suspend(struct{}{})

	select {
	case <-done:
		taken = true
		return result, err
	default:
		q.stuck = true
		return none, ErrStuck
	}
}

// Run is [Wait] for a call that has no result.
func Run(q *Queue, call func()) error {
	_, err := Wait(q, func() (struct{}, error) {
		call()
		return struct{}{}, nil
	})
	return err
}

// endsWithin waits for a channel to be closed. A limit of zero is none.
func endsWithin(done <-chan struct{}, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timer := time.NewTimer(limit)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-done:
		return true
	case <-timeout:
		return false
	}
}
