package digest

import (
	"time"

	"github.com/fxamacker/cbor/v2"
)

// These types are version 2 of the encoding. A tag is the name under which a field is stored, and never
// changes. A reader passes over the fields that it does not know, and takes a missing field for zero.
// So a field can be added within a version only if its zero value is right for the digests that lack it.
//
// Durations are in nanoseconds.

// A document is a whole digest.
type document struct {
	Report report `cbor:"report"`
	// Functions and Stacks are kept in tables, for thousands of files may share one stack.
	Functions list[function]    `cbor:"functions"`
	Stacks    list[list[frame]] `cbor:"stacks"`
}

// A ref points into one of the document's tables. It counts from 1, and zero is for none.
type ref int

// A fact is a value of one of the types in [diagnose.Facts], whose own tags name its fields.
type fact struct {
	Name   string          `cbor:"name"`
	Fields cbor.RawMessage `cbor:"fields"`
}

type report struct {
	Processes   list[process]      `cbor:"processes"`
	Findings    list[finding]      `cbor:"findings"`
	Ledgers     list[sharedLedger] `cbor:"ledgers"`
	SharedFiles list[sharedFile]   `cbor:"shared_files"`
}

type process struct {
	Description description        `cbor:"description"`
	Timeline    timeline           `cbor:"timeline"`
	Judged      bool               `cbor:"judged"`
	Caveats     list[fact]         `cbor:"caveats"`
	Doubts      list[fact]         `cbor:"doubts"`
	Overhead    overhead           `cbor:"overhead"`
	Layers      list[layer]        `cbor:"layers"`
	Resident    list[usage]        `cbor:"resident"`
	Ledgers     list[ledger]       `cbor:"ledgers"`
	Segments    list[segmentSite]  `cbor:"segments"`
	Inventory   *inventory         `cbor:"inventory"`
	AtFailures  list[failureUsage] `cbor:"at_failures"`
	Peaks       list[peak]         `cbor:"peaks,omitempty"`
}

type description struct {
	ID             uint32            `cbor:"id"`
	Parent         uint32            `cbor:"parent"`
	PID            int               `cbor:"pid"`
	Name           string            `cbor:"name"`
	Rank           int               `cbor:"rank"`
	Identity       identity          `cbor:"identity"`
	Python         string            `cbor:"python"`
	Late           bool              `cbor:"late"`
	AllocatorRead  bool              `cbor:"allocator_read,omitempty"`
	Slowdown       slowdown          `cbor:"slowdown,omitzero"`
	StoragesListed bool              `cbor:"storages_listed,omitempty"`
	Unseen         list[string]      `cbor:"unseen,omitempty"`
	TrimmedBefore  time.Time         `cbor:"trimmed_before"`
	Start          time.Time         `cbor:"start"`
	End            time.Time         `cbor:"end"`
	Ending         string            `cbor:"ending"`
	Status         int               `cbor:"status"`
	Coverage       map[string]string `cbor:"coverage"`
	Notes          []string          `cbor:"notes"`
	Lost           map[string]int64  `cbor:"lost"`
	Sources        list[source]      `cbor:"sources"`
}

type identity struct {
	Job          string `cbor:"job"`
	JobName      string `cbor:"job_name"`
	Launcher     string `cbor:"launcher"`
	Allocation   string `cbor:"allocation"`
	Role         string `cbor:"role"`
	RankFrom     string `cbor:"rank_from"`
	WorldSize    int    `cbor:"world_size"`
	Worker       bool   `cbor:"worker"`
	UID          int    `cbor:"uid"`
	InnerPID     int    `cbor:"inner_pid"`
	ContainerID  string `cbor:"container_id"`
	PodUID       string `cbor:"pod_uid"`
	PodName      string `cbor:"pod_name"`
	PodNamespace string `cbor:"pod_namespace"`
	TraceParent  string `cbor:"trace_parent"`
}

type source struct {
	File string `cbor:"file"`
	Line int    `cbor:"line"`
	Text string `cbor:"text"`
}

type timeline struct {
	Count        int              `cbor:"count"`
	Duration     int64            `cbor:"duration_ns"`
	NoLoop       bool             `cbor:"no_loop"`
	Guessed      bool             `cbor:"guessed"`
	Numbered     bool             `cbor:"numbered"`
	Cells        bool             `cbor:"cells"`
	Unsure       bool             `cbor:"unsure"`
	Source       string           `cbor:"source"`
	PhaseSources []string         `cbor:"phase_sources"`
	Phases       list[phaseTotal] `cbor:"phases"`
	Calls        list[call]       `cbor:"calls"`
	Ends         list[stepEnd]    `cbor:"ends"`
	Onsets       list[stepEnd]    `cbor:"onsets"`
}

type stepEnd struct {
	Step     int   `cbor:"step"`
	Name     int64 `cbor:"name"`
	End      int64 `cbor:"end"`
	Tensors  int64 `cbor:"tensors"`
	Driver   int64 `cbor:"driver"`
	Resident int64 `cbor:"resident"`
}

type phaseTotal struct {
	Path    string `cbor:"path"`
	Span    span   `cbor:"span"`
	Entries int    `cbor:"entries"`
	Active  int64  `cbor:"active_ns"`
}

type span struct {
	Start time.Time        `cbor:"start"`
	End   time.Time        `cbor:"end"`
	Usage list[phaseUsage] `cbor:"usage"`
	Calls list[call]       `cbor:"calls"`
}

type phaseUsage struct {
	Usage       usage `cbor:"usage"`
	Retained    int64 `cbor:"retained"`
	PeakSampled bool  `cbor:"peak_sampled,omitempty"`
}

type call struct {
	Function string `cbor:"function"`
	Count    int64  `cbor:"count"`
	Failed   int64  `cbor:"failed"`
	Time     int64  `cbor:"time_ns"`
}

type slowdown struct {
	Lost         time.Duration `cbor:"lost_ns"`
	Measured     bool          `cbor:"measured"`
	Helpers      int           `cbor:"helpers"`
	HelperLosses int64         `cbor:"helper_losses"`
	Leader       int           `cbor:"leader"`
}

type overhead struct {
	Time     int64     `cbor:"time_ns"`
	Share    float64   `cbor:"share"`
	Budget   float64   `cbor:"budget"`
	InPauses float64   `cbor:"in_pauses"`
	Gaps     list[gap] `cbor:"gaps"`
	GapCount int       `cbor:"gap_count"`
	GapSteps int       `cbor:"gap_steps"`
	FirstGap int       `cbor:"first_gap"`
}

type gap struct {
	First  int64     `cbor:"first"`
	Last   int64     `cbor:"last"`
	Start  time.Time `cbor:"start"`
	End    time.Time `cbor:"end"`
	Detail int       `cbor:"detail"`
}

type pool struct {
	Layer  string `cbor:"layer"`
	Device int    `cbor:"device"`
}

type usage struct {
	Pool      pool  `cbor:"pool"`
	Allocated int64 `cbor:"allocated"`
	Freed     int64 `cbor:"freed"`
	Peak      int64 `cbor:"peak"`
	Live      int64 `cbor:"live"`
}

type layer struct {
	Usage  usage `cbor:"usage"`
	Mapped int64 `cbor:"mapped"`
}

type segmentSite struct {
	Device int    `cbor:"device"`
	Phase  string `cbor:"phase"`
	Site   frame  `cbor:"site"`
	Bytes  int64  `cbor:"bytes"`
	Count  int64  `cbor:"count"`
}

type sharedLedger struct {
	Ledger ledger `cbor:"ledger"`
	Host   string `cbor:"host"`
}

type ledger struct {
	Scope   string           `cbor:"scope"`
	Subject string           `cbor:"subject"`
	Device  int              `cbor:"device"`
	Time    time.Time        `cbor:"time"`
	Age     int64            `cbor:"age_ns"`
	Total   line             `cbor:"total"`
	Lines   list[line]       `cbor:"lines"`
	Since   time.Time        `cbor:"since"`
	Figures map[string]int64 `cbor:"figures"`
	Note    string           `cbor:"note"`
}

type line struct {
	User   user  `cbor:"user"`
	Bytes  int64 `cbor:"bytes"`
	Growth int64 `cbor:"growth"`
}

type user struct {
	Name      string `cbor:"name"`
	IsProcess bool   `cbor:"is_process"`
	PID       int    `cbor:"pid"`
}

type inventory struct {
	Time    time.Time     `cbor:"time"`
	Step    int64         `cbor:"step"`
	Since   time.Time     `cbor:"since"`
	Objects int64         `cbor:"objects"`
	Took    int64         `cbor:"took_ns"`
	Note    string        `cbor:"note"`
	Roles   list[roleSum] `cbor:"roles"`
	Items   list[item]    `cbor:"items"`

	Allocated list[allocated]   `cbor:"allocated"`
	Tensors   list[tensorGroup] `cbor:"tensors,omitempty"`
}

type allocated struct {
	Pool   pool      `cbor:"pool"`
	Time   time.Time `cbor:"time"`
	Bytes  int64     `cbor:"bytes"`
	Blocks int64     `cbor:"blocks"`
}

type roleSum struct {
	Pool   pool   `cbor:"pool"`
	Role   string `cbor:"role"`
	Bytes  int64  `cbor:"bytes"`
	Blocks int64  `cbor:"blocks"`
}

type item struct {
	Holder  holder  `cbor:"holder"`
	RoleSum roleSum `cbor:"role_sum"`
	New     bool    `cbor:"new"`
	Growth  int64   `cbor:"growth"`
	Unseen  int64   `cbor:"unseen"`
	Rest    bool    `cbor:"rest"`
	Foreign bool    `cbor:"foreign"`
}

type holder struct {
	Route          route    `cbor:"route"`
	Common         bool     `cbor:"common"`
	Role           string   `cbor:"role"`
	Blocks         int64    `cbor:"blocks"`
	Types          []string `cbor:"types"`
	Container      int      `cbor:"container"`
	NewEntries     int64    `cbor:"new_entries"`
	EntriesPerStep float64  `cbor:"entries_per_step"`
	Approximate    bool     `cbor:"approximate"`
	InStep         bool     `cbor:"in_step,omitempty"`
	Rivals         int      `cbor:"rivals,omitempty"`
	Reason         string   `cbor:"reason"`
	Message        string   `cbor:"message"`
	Recorded       string   `cbor:"recorded"`
}

type route struct {
	Kind  string     `cbor:"kind"`
	Path  list[link] `cbor:"path"`
	Scope string     `cbor:"scope"`
	Cycle []string   `cbor:"cycle"`
}

type link struct {
	Text      string `cbor:"text"`
	Container string `cbor:"container"`
	Length    int64  `cbor:"length"`
	Limit     int64  `cbor:"limit"`
	Type      string `cbor:"type"`
	Own       bool   `cbor:"own"`
}

type finding struct {
	Kind           string       `cbor:"kind"`
	Severity       string       `cbor:"severity"`
	Confidence     string       `cbor:"confidence"`
	Process        uint32       `cbor:"process"`
	PID            int          `cbor:"pid"`
	Pool           pool         `cbor:"pool"`
	Phase          string       `cbor:"phase"`
	Site           frame        `cbor:"site"`
	Caller         frame        `cbor:"caller"`
	Native         frame        `cbor:"native"`
	Stack          ref          `cbor:"stack"`
	Bytes          int64        `cbor:"bytes"`
	BytesPerStep   int64        `cbor:"bytes_per_step"`
	FirstStep      int          `cbor:"first_step"`
	BytesPerSecond float64      `cbor:"bytes_per_second"`
	Period         int          `cbor:"period"`
	Also           list[part]   `cbor:"also"`
	Summed         bool         `cbor:"summed"`
	Blurred        bool         `cbor:"blurred"`
	Estimated      bool         `cbor:"estimated"`
	Swells         bool         `cbor:"swells"`
	Blockless      bool         `cbor:"blockless"`
	SpareCache     int64        `cbor:"spare_cache"`
	Forecast       *forecast    `cbor:"forecast"`
	Sketch         *sketch      `cbor:"sketch"`
	Evidence       list[fact]   `cbor:"evidence"`
	Advice         advice       `cbor:"advice"`
	Holders        list[holder] `cbor:"holders"`
	HolderStep     int64        `cbor:"holder_step"`
	Failure        time.Time    `cbor:"failure"`
	Otherwise      string       `cbor:"otherwise"`
	Postmortem     *postmortem  `cbor:"postmortem"`
	Release        *release     `cbor:"release"`
}

type part struct {
	Pool         pool   `cbor:"pool"`
	Phase        string `cbor:"phase"`
	Site         frame  `cbor:"site"`
	Caller       frame  `cbor:"caller"`
	Bytes        int64  `cbor:"bytes"`
	BytesPerStep int64  `cbor:"bytes_per_step"`
	Included     bool   `cbor:"included,omitempty"`
}

type forecast struct {
	Scope   string  `cbor:"scope"`
	Subject string  `cbor:"subject"`
	Room    int64   `cbor:"room"`
	Seconds float64 `cbor:"seconds"`
	Steps   float64 `cbor:"steps"`
}

type sketch struct {
	Levels []int64 `cbor:"levels"`
	First  int64   `cbor:"first"`
	Last   int64   `cbor:"last"`
	Of     string  `cbor:"of"`
}

type advice struct {
	Remedy  string   `cbor:"remedy"`
	Subject string   `cbor:"subject"`
	More    []string `cbor:"more"`
}

type release struct {
	Freeing   int64   `cbor:"freeing_ns"`
	Regrowing int64   `cbor:"regrowing_ns"`
	Share     float64 `cbor:"share"`
	Others    int64   `cbor:"others"`
	Together  int64   `cbor:"together"`
	Limit     int64   `cbor:"limit"`
}

type postmortem struct {
	Tensors     list[tensorGroup]  `cbor:"tensors,omitempty"`
	FailureKind string             `cbor:"trouble"`
	Scope       string             `cbor:"scope"`
	Subject     string             `cbor:"subject"`
	Used        int64              `cbor:"used"`
	Limit       int64              `cbor:"limit"`
	Wanted      int64              `cbor:"wanted"`
	Count       int                `cbor:"count"`
	Sender      int                `cbor:"sender"`
	Program     string             `cbor:"program"`
	Users       list[line]         `cbor:"users"`
	Missing     int64              `cbor:"missing"`
	Recovered   bool               `cbor:"recovered"`
	InPause     bool               `cbor:"in_pause"`
	StepsFitted int                `cbor:"steps_fitted,omitempty"`
	Roles       list[roleBytes]    `cbor:"roles,omitempty"`
	Savings     list[saving]       `cbor:"savings,omitempty"`
	Estimates   list[estimate]     `cbor:"estimates,omitempty"`
	Held        list[failureUsage] `cbor:"held"`
	Causes      list[cause]        `cbor:"causes"`
	Innocent    bool               `cbor:"innocent"`
}

type failureUsage struct {
	Failure  time.Time `cbor:"failure"`
	User     user      `cbor:"user"`
	Layer    string    `cbor:"layer"`
	Phase    string    `cbor:"phase"`
	Site     frame     `cbor:"site"`
	Bytes    int64     `cbor:"bytes"`
	Before   int64     `cbor:"before"`
	Inferred int64     `cbor:"inferred,omitempty"`
}

type cause struct {
	Kind string `cbor:"kind"`
	Site frame  `cbor:"site"`
	PID  int    `cbor:"pid"`
}

type sharedFile struct {
	File       inode  `cbor:"file"`
	Host       string `cbor:"host"`
	Phase      string `cbor:"phase"`
	Site       frame  `cbor:"site"`
	LeftBehind bool   `cbor:"left_behind"`
}

type inode struct {
	ID            int64     `cbor:"id"`
	Time          time.Time `cbor:"time"`
	Inode         uint64    `cbor:"inode"`
	Name          string    `cbor:"name"`
	Size          int64     `cbor:"size"`
	Creator       int       `cbor:"creator"`
	Stack         ref       `cbor:"stack"`
	Mappers       []int     `cbor:"mappers"`
	Holders       []int     `cbor:"holders"`
	Named         bool      `cbor:"named"`
	Gone          bool      `cbor:"gone"`
	Unlink        *unlink   `cbor:"unlink"`
	FailedUnlink  *unlink   `cbor:"failed_unlink"`
	FailedUnlinks int       `cbor:"failed_unlinks"`
}

type unlink struct {
	Time    time.Time `cbor:"time"`
	PID     int       `cbor:"pid"`
	Program string    `cbor:"program"`
	Outside bool      `cbor:"outside"`
	Errno   int       `cbor:"errno"`
}

type frame struct {
	Function ref `cbor:"function"`
	Line     int `cbor:"line"`
	Position int `cbor:"position"`
}

type function struct {
	Kind        int        `cbor:"kind"`
	File        string     `cbor:"file"`
	Name        string     `cbor:"name"`
	Module      string     `cbor:"module"`
	Unqualified bool       `cbor:"unqualified"`
	Wrapper     bool       `cbor:"wrapper"`
	Resumable   bool       `cbor:"resumable"`
	Loops       list[loop] `cbor:"loops"`
}

type loop struct {
	First int `cbor:"first"`
	Last  int `cbor:"last"`
	Line  int `cbor:"line"`
}
