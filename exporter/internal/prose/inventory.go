package prose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// How many holders a report shows of each process, and how many when they are all that is asked for. Half as many tensors are shown.
const reportedHolders, listedHolders = 9, 24

// Inventory says who holds the memory of a process that is not traced.
func Inventory(process *record.Process, inv *diagnose.Inventory) []Section {
	p := new(page)
	p.begin(Section{Topic: Process})
	p.title("pid %d (%s), Python %s: %s objects read in %s", process.PID, process.Name, process.Python, humanize.Comma(inv.Objects), duration(inv.Took))
	p.space()
	switch {
	case len(inv.Items) > 0 || inv.Note != "":
	case inv.Since.IsZero():
		p.remark("No tensor or array was found.")
	default:
		p.remark("No tensor or array was found, and no container grew in %v.", span(inv.Time.Sub(inv.Since)))
	}
	writeInventory(p, inv, "HELD BY", listedHolders, "")
	return p.done()
}

// writeInventory marks the tensors whose birth was not seen with the words in unseen, unless those are empty.
func writeInventory(p *page, inv *diagnose.Inventory, title string, most int, unseen string) {
	columns := []Column{Figures("size"), Figures("blocks"), Words("layer"), Words(title)}
	if !inv.Since.IsZero() {
		columns = slices.Insert(columns, 1, Figures(fmt.Sprint("growth in ", span(inv.Time.Sub(inv.Since)))))
	}
	var rows [][]string
	// Libraries keep a few bytes here and there.
	const trifle = 1 << 10
	var least int64
	if slices.ContainsFunc(inv.Items, func(item diagnose.Item) bool { return item.Bytes > trifle*trifle }) {
		least = trifle
	}
	items := inv.Largest(most, least)
	for _, item := range items {
		if item.Rest && item.Bytes == 0 {
			continue
		}
		row, holder := []string{Size(item.Bytes)}, ItemHolder(&item)
		if item.New {
			row = append(row, "new")
		} else if !inv.Since.IsZero() {
			row = append(row, Growth(item.Growth))
		}
		if marked := unseen != "" && item.Pool.Layer.IsTensors(); marked && item.Unseen == item.Bytes {
			holder += ", " + unseen
		} else if marked && item.Unseen > 0 {
			holder += ", " + Size(item.Unseen) + " " + unseen
		}
		rows = append(rows, append(row, when(item.Blocks != record.Unknown, humanize.Comma(item.Blocks)), PoolName(item.Pool), holder))
	}
	if len(inv.Items)-len(inv.Allocated) > most {
		more := make([]string, len(columns))
		more[len(more)-1] = "... --format json has more"
		rows = append(rows, more)
	}
	p.table(Grid{columns, rows})

	for _, a := range inv.Allocated {
		p.field("total", fmt.Sprintf("%s: %s%s, as PyTorch counted at %s",
			PoolName(a.Pool), Size(a.Bytes), when(a.Blocks != record.Unknown, " in "+count(a.Blocks, "block")), a.Time.Local().Format("15:04:05.000")))
	}
	for i := 0; i < len(inv.Roles); {
		var parts []string
		pool := inv.Roles[i].Pool
		for ; i < len(inv.Roles) && inv.Roles[i].Pool == pool; i++ {
			parts = append(parts, Size(inv.Roles[i].Bytes)+" "+roleNames[inv.Roles[i].Role])
		}
		p.field("roles", PoolName(pool)+": "+strings.Join(parts, ", "))
	}
	for _, advice := range hiddenAdvice(items) {
		p.field("try", advice)
	}
	if inv.Note != "" {
		p.field("note", inv.Note)
	}
	if inv.Roles != nil || inv.Allocated != nil || inv.Note != "" || hiddenAdvice(items) != nil {
		p.space()
	}
	writeTensors(p, largestTensors, inv.Tensors, most/2, true)
}

// ItemAdvice says how to let go of an item that no variable of the user's holds. It is empty for others.
func ItemAdvice(item *diagnose.Item) string {
	return remedies[diagnose.HiddenRemedy(&item.Holder.Holder)]
}

func hiddenAdvice(items []diagnose.Item) (all []string) {
	for i := range items {
		if advice := ItemAdvice(&items[i]); advice != "" && !slices.Contains(all, advice) {
			all = append(all, advice)
		}
	}
	return all
}

var roleNames = map[record.Role]string{
	record.Parameter: "parameters", record.Gradient: "gradients", record.OptimizerState: "optimizer state", record.OtherRole: "other",
}
