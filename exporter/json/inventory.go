package json

import (
	"io"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

type inventory struct {
	Time    time.Time  `json:"time"`
	Step    *int64     `json:"step"`
	Since   *time.Time `json:"since"`
	Objects int64      `json:"objects"`
	Seconds float64    `json:"seconds"`
	Note    string     `json:"note"`
	Roles   []roleSum  `json:"roles"`
	Items   []heldItem `json:"items"`

	Allocated []allocated   `json:"allocated,omitempty"`
	Tensors   []tensorGroup `json:"tensors,omitempty"`
}

type allocated struct {
	Layer  record.Layer `json:"layer"`
	Device int          `json:"device"`
	Time   time.Time    `json:"time"`
	Bytes  int64        `json:"bytes"`
	Blocks *int64       `json:"blocks"`
}

type roleSum struct {
	Layer  record.Layer `json:"layer"`
	Device *int         `json:"device"`
	Role   record.Role  `json:"role"`
	Bytes  int64        `json:"bytes"`
	Blocks *int64       `json:"blocks"`
}

type heldItem struct {
	Holder string      `json:"holder"`
	Kind   record.Hold `json:"holder_kind"`
	Path   string      `json:"path"`
	roleSum
	Growth  *int64 `json:"growth_bytes"`
	Unseen  int64  `json:"unseen_bytes"`
	Rest    bool   `json:"rest,omitempty"`
	Foreign bool   `json:"foreign,omitempty"`
	Advice  string `json:"advice,omitempty"`
}

// WriteInventory says who holds the memory of a process that is not traced.
func WriteInventory(w io.Writer, p *record.Process, inv *diagnose.Inventory) error {
	return encode(w, struct {
		Schema  int        `json:"schema"`
		PID     int        `json:"pid"`
		Name    string     `json:"name"`
		Python  string     `json:"python"`
		Holders *inventory `json:"holders"`
	}{schema, p.PID, p.Name, p.Python, newInventory(inv)})
}

func newInventory(inv *diagnose.Inventory) *inventory {
	if inv == nil {
		return nil
	}
	out := &inventory{Time: inv.Time.UTC(), Objects: inv.Objects, Seconds: inv.Took.Seconds(), Note: inv.Note, Roles: each(inv.Roles, newRoleSum)}
	if inv.Step != 0 {
		out.Step = &inv.Step
	}
	if !inv.Since.IsZero() {
		out.Since = new(inv.Since.UTC())
	}
	out.Allocated = each(inv.Allocated, func(a record.Allocated) allocated {
		return allocated{a.Pool.Layer, a.Pool.Device, a.Time.UTC(), a.Bytes, known(a.Blocks)}
	})
	out.Tensors = each(inv.Tensors, newTensorGroup)
	out.Items = each(inv.Items, func(item diagnose.Item) heldItem {
		held := heldItem{
			Holder: prose.ItemHolder(&item), Kind: item.Holder.Kind, Path: item.Holder.Expression(), roleSum: newRoleSum(item.RoleSum),
			Unseen: item.Unseen, Rest: item.Rest, Foreign: item.Foreign, Advice: prose.ItemAdvice(&item),
		}
		if out.Since != nil && !item.New {
			held.Growth = &item.Growth
		}
		return held
	})
	return out
}

func newRoleSum(r diagnose.RoleSum) roleSum {
	return roleSum{r.Pool.Layer, known(r.Pool.Device), r.Role, r.Bytes, known(r.Blocks)}
}
