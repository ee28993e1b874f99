package json

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

type finding struct {
	Kind         diagnose.Kind       `json:"kind"`
	Severity     diagnose.Severity   `json:"severity"`
	Confidence   diagnose.Confidence `json:"confidence"`
	Layer        record.Layer        `json:"layer"`
	Device       *int                `json:"device"`
	PID          int                 `json:"pid"`
	Host         string              `json:"host"`
	Job          string              `json:"job"`
	Role         string              `json:"role"`
	Rank         *int                `json:"rank"`
	Phase        string              `json:"phase"`
	Site         frame               `json:"site"`
	Caller       *frame              `json:"caller,omitempty"`
	NativeSite   *frame              `json:"native_site,omitempty"`
	Source       string              `json:"source"`
	Stack        []frame             `json:"stack"`
	Bytes        int64               `json:"bytes"`
	BytesPerStep int64               `json:"bytes_per_step"`
	UpperBound   bool                `json:"upper_bound"`
	Estimated    bool                `json:"estimated"`
	LineInferred bool                `json:"line_inferred,omitempty"`
	FirstStep    int64               `json:"first_step"`
	Holder       string              `json:"holder"`
	HolderKind   record.Hold         `json:"holder_kind"`
	HolderStep   *int64              `json:"holder_step"`
	Evidence     string              `json:"evidence"`
	Advice       string              `json:"advice"`
	Period       *int                `json:"period_steps"`
	Also         []part              `json:"also"`
	Forecast     *forecast           `json:"forecast"`
	// FailedAt is the same for a failure and for the findings that had a part in it.
	FailedAt   *time.Time  `json:"failed_at"`
	Postmortem *postmortem `json:"postmortem,omitempty"`
	Release    *release    `json:"release,omitempty"`
}

type part struct {
	Layer        record.Layer `json:"layer"`
	Device       *int         `json:"device"`
	Phase        string       `json:"phase"`
	Site         frame        `json:"site"`
	Bytes        int64        `json:"bytes"`
	BytesPerStep int64        `json:"bytes_per_step"`
	Included     bool         `json:"included"`
}

type forecast struct {
	Scope   record.Scope `json:"scope"`
	Subject string       `json:"subject"`
	Room    int64        `json:"room_bytes"`
	Steps   float64      `json:"steps"`
	Seconds float64      `json:"seconds"`
}

type postmortem struct {
	Tensors     []tensorGroup      `json:"tensors,omitempty"`
	FailureKind record.FailureKind `json:"trouble"`
	Scope       record.Scope       `json:"scope"`
	Subject     string             `json:"subject"`
	Wanted      int64              `json:"wanted_bytes"`
	Missing     int64              `json:"missing_bytes"`
	Used        int64              `json:"used_bytes"`
	Limit       int64              `json:"limit_bytes"`
	Count       int                `json:"count"`
	SenderPID   int                `json:"sender_pid,omitempty"`
	Sender      string             `json:"sender,omitempty"`
	Recovered   bool               `json:"recovered"`
	Innocent    bool               `json:"innocent"`
	Held        []failureUsage     `json:"held"`
	Roles       []roleBytes        `json:"roles"`
	Savings     []saving           `json:"savings"`
	Estimates   []estimate         `json:"estimates"`
}

type failureUsage struct {
	User   string       `json:"user"`
	Layer  record.Layer `json:"layer"`
	Phase  string       `json:"phase"`
	Site   frame        `json:"site"`
	Bytes  int64        `json:"bytes"`
	Before *int64       `json:"step_before_bytes"`
	// Inferred is the part of Bytes whose line was inferred.
	Inferred int64 `json:"inferred_bytes,omitempty"`
}

type release struct {
	Freeing   float64 `json:"release_seconds"`
	Regrowing float64 `json:"regrow_seconds"`
	Share     float64 `json:"share_of_time"`
	Others    int64   `json:"others_peak_bytes"`
	Together  int64   `json:"without_release_bytes"`
	Limit     int64   `json:"limit_bytes"`
}

func newFinding(f diagnose.Finding, p *diagnose.Process) finding {
	out := finding{
		Kind: f.Kind, Severity: f.Severity, Confidence: f.Confidence,
		Layer: f.Pool.Layer, Device: known(f.Pool.Device), PID: f.PID, Host: p.Host, Phase: f.Phase,
		Job: p.Identity.Job, Role: p.Identity.Role, Rank: known(p.Rank),
		Site: newFrame(f.Site), Source: p.SourceOf(f.OwnFrame()), Stack: each(f.Stack.Calls(), newFrame),
		Bytes: f.Bytes, BytesPerStep: f.BytesPerStep, UpperBound: f.Blurred, Estimated: f.Estimated, LineInferred: f.Stack.Inferred(), FirstStep: p.StepNumber(f.FirstStep),
		Evidence: prose.Evidence(&f, p), Advice: prose.Advice(&f), Holder: prose.HeldBy(&f, p), HolderKind: f.Hold(),
	}
	if f.HolderNamed() {
		out.HolderStep = &f.HolderStep
	}
	if f.Native.Function != nil {
		out.NativeSite = new(newFrame(f.Native))
	}
	if f.Caller.Function != nil {
		out.Caller = new(newFrame(f.Caller))
	}
	out.Also = each(f.Also, func(p diagnose.Part) part {
		return part{p.Pool.Layer, known(p.Pool.Device), p.Phase, newFrame(p.Site), p.Bytes, p.BytesPerStep, f.Includes(p)}
	})
	if f.Period > 0 {
		out.Period = &f.Period
	}
	if c := f.Forecast; c != nil {
		out.Forecast = &forecast{c.Scope, c.Subject, c.Room, c.Steps, c.Seconds}
	}
	if !f.Failure.IsZero() {
		out.FailedAt = new(f.Failure.UTC())
	}
	if m := f.Postmortem; m != nil {
		out.Postmortem = &postmortem{
			each(m.Tensors, newTensorGroup), m.FailureKind, m.Scope, m.Subject, m.Wanted, m.Missing, m.Used, m.Limit, m.Count, m.Sender, m.Program, m.Recovered, m.Innocent,
			each(m.Held, newFailureUsage), each(m.Roles, newRoleBytes), newSavings(m), each(m.Estimates, newEstimate),
		}
	}
	if r := f.Release; r != nil {
		out.Release = &release{r.Freeing.Seconds(), r.Regrowing.Seconds(), r.Share, r.Others, r.Together, r.Limit}
	}
	return out
}

func newFailureUsage(k diagnose.FailureUsage) failureUsage {
	out := failureUsage{User: k.User.Label(), Layer: k.Layer, Phase: k.Phase, Site: newFrame(k.Site), Bytes: k.Bytes, Inferred: k.Inferred}
	if k.Before != record.Unknown {
		out.Before = &k.Before
	}
	return out
}
