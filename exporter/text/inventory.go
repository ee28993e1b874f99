package text

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// How many holders a report shows of each process, and how many when they are all that is asked for.
const reportedHolders, listedHolders = 9, 24

// WriteInventory says who holds the memory of a process that is not traced.
func WriteInventory(w io.Writer, process *record.Process, inv *diagnose.Inventory) error {
	p := new(page)
	p.line("pid %d (%s), Python %s: %s objects read in %s", process.PID, process.Name, process.Python, humanize.Comma(inv.Objects), duration(inv.Took))
	p.line("")
	switch {
	case len(inv.Items) > 0:
	case inv.Since.IsZero():
		p.line("  No tensor or array was found.")
	default:
		p.line("  No tensor or array was found, and no container grew in %v.", span(inv.Time.Sub(inv.Since)))
	}
	p.inventory(inv, "HELD BY", listedHolders, false)
	_, err := w.Write(append(bytes.TrimRight(p.Bytes(), "\n"), '\n'))
	return err
}

// inventory says, if late is set, which memory is from before the attach.
func (p *page) inventory(inv *diagnose.Inventory, title string, most int, late bool) {
	header := []string{"size", "blocks", "layer", title}
	if !inv.Since.IsZero() {
		header = []string{"size", fmt.Sprint("in ", span(inv.Time.Sub(inv.Since))), "blocks", "layer", title}
	}
	rows := [][]string{header}
	for _, item := range inv.Largest(most) {
		// Libraries keep a few bytes here and there.
		const trifle = 1 << 10
		if item.Bytes < trifle && item.Growth <= 0 && inv.Items[0].Bytes > trifle*trifle {
			continue
		}
		row, holder := []string{size(item.Bytes)}, item.Text
		if item.New {
			row = append(row, "new")
		} else if !inv.Since.IsZero() {
			row = append(row, growth(item.Growth))
		}
		if older := item.Unseen; late && item.Pool.Layer.IsTensors() && older == item.Bytes {
			holder += ", from before the attach"
		} else if late && item.Pool.Layer.IsTensors() && older > 0 {
			holder += ", " + size(older) + " from before the attach"
		}
		rows = append(rows, append(row, humanize.Comma(item.Blocks), poolName(item.Pool), holder))
	}
	if len(inv.Items) > most {
		more := make([]string, len(header))
		more[len(more)-1] = "... --format json has more"
		rows = append(rows, more)
	}
	p.table(rows)

	for i := 0; i < len(inv.Roles); {
		var parts []string
		pool := inv.Roles[i].Pool
		for ; i < len(inv.Roles) && inv.Roles[i].Pool == pool; i++ {
			parts = append(parts, size(inv.Roles[i].Bytes)+" "+roleNames[inv.Roles[i].Role])
		}
		p.field("roles", poolName(pool)+": "+strings.Join(parts, ", "))
	}
	if inv.Note != "" {
		p.field("note", inv.Note)
	}
	if inv.Roles != nil || inv.Note != "" {
		p.line("")
	}
}

var roleNames = map[record.Role]string{
	record.Parameter: "parameters", record.Gradient: "gradients", record.OptimizerState: "optimizer state", record.OtherRole: "other",
}
