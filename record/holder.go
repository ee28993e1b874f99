package record

import (
	"strings"
	"time"
)

// A Search is one look at what keeps the memory of a Python process alive.
type Search struct {
	// Time is the moment that its figures are of, and Took how long it ran.
	Time time.Time
	Took time.Duration
	// Thorough is set if it took in the globals of libraries, and what no variable leads to.
	Thorough bool
	// Objects counts the Python objects that it read, less the numbers and strings that are shared.
	Objects int64
	// Failure says why it has no result, and Note why the result is partial.
	Failure, Note string
	// Holdings and Containers have the largest first.
	Holdings   []Holding
	Containers []ContainerSize
	// Breakdowns has one for each GPU whose allocator could be read.
	Breakdowns []Breakdown
	// Tensors are the largest whose shape could be read. Those of a GPU with a breakdown are of its moment.
	Tensors []TensorGroup
}

// KeptSearches is how many of a process's latest searches a recording has.
const KeptSearches = 16

// EndedFirst is the Failure of a search that came too late.
const EndedFirst = "the process ended first"

// A Hold is a way in which memory is kept.
type Hold string

// The ways.
const (
	ByReference Hold = "reference"
	// ByGradient is the .grad of the parameters at the end of a path, or under it.
	ByGradient Hold = "gradient"
	// ByGraph is the autograd graph behind the tensor at the end of a path.
	ByGraph Hold = "graph"
	// ByCycle is garbage that the collector has yet to free.
	ByCycle Hold = "cycle"
	// ByTraceback is the frames of an exception that is still being handled. It comes from a diagnosis, and not from a search.
	ByTraceback Hold = "traceback"
	// ByUnknown is for blocks to which no path was found, or none twice.
	ByUnknown Hold = "unknown"
)

// A Holder is what keeps some memory. Its names come from the job.
type Holder struct {
	Kind Hold
	Path []Link
	// Scope says where the path starts, unless that is a global or a class.
	Scope string
	// Cycle has the types around the cycle, for ByCycle.
	Cycle []string
}

// A Link is one part of a path.
type Link struct {
	// Text is as in Python, such as `.rows` or `["loss"]`. A * stands for any name or index.
	Text string
	// Container is the type of what the link leads to, if that has a Length.
	Container string
	Length    int64
	// Limit is the maxlen of a deque, or zero.
	Limit int64
	// Type is the type of what the link leads to, if that is no container. Own is set if it is a class of the user's.
	Type string
	Own  bool
}

// Expression returns the path as text.
func (h *Holder) Expression() string {
	var text strings.Builder
	for _, link := range h.Path {
		text.WriteString(link.Text)
	}
	return text.String()
}

// LocalOf returns the Scope of a path that starts at a local variable of a function.
func LocalOf(function string) string { return "a local of " + function }

// NoVariable is the Scope of a path that starts at an object to which no variable leads.
const NoVariable = "no variable leads to it, so native code may hold it"

// Key identifies a holder from one search to the next.
func (h *Holder) Key() string {
	return strings.Join(append([]string{string(h.Kind), h.Expression(), h.Scope}, h.Cycle...), "\x00")
}

// A Role is what a tensor is to training.
type Role string

// The roles.
const (
	Parameter      Role = "parameter"
	Gradient       Role = "gradient"
	OptimizerState Role = "optimizer-state"
	// Activation and Temporary come from a diagnosis, and not from a search.
	Activation Role = "activation"
	Temporary  Role = "temporary"
	OtherRole  Role = "other"
)

// A Holding is the blocks of one pool and role that have the same holder, and
// that were live throughout a search.
type Holding struct {
	Holder
	Pool          Pool
	Role          Role
	Bytes, Blocks int64
	// Renewed is set for a single block that did not last the search, but was replaced by others from the same stack.
	Renewed bool
	// Shares split it by where it was born. Small ones may be left out.
	Shares []Share
	// Setter is nil, or the inferred stack of the one line that assigns to a name on the path which the first search had not met.
	Setter *Stack
}

// A Share is the part of a holding that was born at one stack.
type Share struct {
	// Stack is nil if the birth was not seen.
	Stack         *Stack
	Bytes, Blocks int64
	// The oldest block was born by First, and the youngest after Last. Both are
	// zero if that is not known.
	First, Last time.Time
}

// Allocated is what PyTorch's allocator counted on one GPU at one moment.
type Allocated struct {
	Pool          Pool
	Time          time.Time
	Bytes, Blocks int64
}

// A Breakdown says who held the blocks that were allocated at one moment, however briefly they lived.
type Breakdown struct {
	Allocated
	// Parts have the largest first. They add up to no more than what was allocated, unless they are Foreign.
	Parts []Part
}

// A Part is the blocks of a breakdown that have the same holder and role, at the sizes that the allocator gave them.
type Part struct {
	Holder
	Role          Role
	Bytes, Blocks int64
	// Unseen is the bytes whose birth was not seen.
	Unseen int64
	// Foreign is set for tensors whose memory is not the allocator's, such as those that another process has shared.
	Foreign bool
}

// A ContainerSize measures the small objects in all the containers that have the same holder.
type ContainerSize struct {
	Holder
	// Entries counts the entries of the containers, or else the links of a chain, or the objects behind cycles.
	Entries int64
	// Bytes and Types are estimated from the latest entries. The largest type comes first.
	Bytes int64
	Types []string
}
