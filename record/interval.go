package record

import "time"

// An Interval is a stretch of a process's time in which no phase changed. It
// lasts until the next one starts.
type Interval struct {
	Start time.Time
	// Thread was seen at Stack, which opened the interval. Stack is nil, and
	// Thread zero, if the interval only continues the one before.
	Thread int
	Stack  *Stack
	Cause  Cause
	// StepNumber is the job's own number for the step that ByNumberedStep begins.
	StepNumber int64
	// Usage has an entry for each pool that changed.
	Usage []Usage
	// Changes says whose memory grew or shrank. In a steady loop the changes of
	// a whole step are summed, and carried by its last interval.
	Changes []Change
	// Calls sums up the calls into CUDA that returned.
	Calls []Call
	// Probing has the gauges that moved.
	Probing Probing
}

// A Cause says how a thread came to be seen.
type Cause int

// The causes. They are stored as numbers.
const (
	// ByCall is an allocation, a free or another call that is always seen.
	ByCall Cause = iota
	// ByTimer can miss what is short.
	ByTimer
	// BySleep is the end of a time.sleep. To be seen there again, the thread must have looped.
	BySleep
	// ByStep and ByNumberedStep are the job saying that a step begins.
	ByStep
	ByNumberedStep
	// ByDispatch is the start of a call of a compiled function. A thread that was last seen in that call has looped.
	ByDispatch
)

// Usage is what happened to a pool over some time, in bytes.
type Usage struct {
	Pool      Pool
	Allocated int64
	Freed     int64
	Peak      int64
	// Live is the level at the end.
	Live int64
}

// An Origin is where memory was born.
type Origin struct {
	Pool Pool
	// Stack is nil for memory from before the attach.
	Stack *Stack
}

// A Change is the net growth of the live memory of one origin.
type Change struct {
	Origin
	Bytes  int64
	Blocks int64
}

// A Call sums up the calls of one function of CUDA's.
type Call struct {
	Function      string
	Count, Failed int64
	Time          time.Duration
}

// AddCalls adds calls to a list that has each function once.
func AddCalls(sums []Call, calls ...Call) []Call {
next:
	for _, c := range calls {
		for i := range sums {
			if s := &sums[i]; s.Function == c.Function {
				s.Count, s.Failed, s.Time = s.Count+c.Count, s.Failed+c.Failed, s.Time+c.Time
				continue next
			}
		}
		sums = append(sums, c)
	}
	return sums
}
