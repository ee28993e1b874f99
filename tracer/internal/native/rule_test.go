package native

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A printedRow is a row of readelf's, by the headings of its columns.
type printedRow struct {
	start, end uint64
	columns    map[string]string
	signal     bool
}

func printedRows(t *testing.T, path string) (rows []printedRow) {
	hex := func(text string) uint64 {
		value, err := strconv.ParseUint(text, 16, 64)
		check(t, err)
		return value
	}
	cies := map[string]printedRow{}
	out := run(t, "readelf", "--debug-dump=no-follow-links", "--debug-dump=frames-interp", path)
	for record := range strings.SplitSeq(out, "\n\n") {
		lines := strings.Split(strings.TrimSpace(record), "\n")
		title := strings.Fields(lines[0])
		if len(title) < 6 || title[3] != "CIE" && title[3] != "FDE" {
			continue
		}
		var own []printedRow
		for _, line := range lines[min(2, len(lines)):] {
			// A register is printed as "r5 (rdi)".
			fields := slices.DeleteFunc(strings.Fields(line), func(f string) bool { return f[0] == '(' })
			row := printedRow{start: hex(fields[0]), columns: map[string]string{}}
			for i, heading := range strings.Fields(lines[1]) {
				row.columns[heading] = fields[i]
			}
			own = append(own, row)
		}
		if title[3] == "CIE" {
			cie := append(own, printedRow{})[0]
			cie.signal = strings.Contains(title[4], "S")
			cies[title[0]] = cie
			continue
		}

		cie := cies[strings.TrimPrefix(title[4], "cie=")]
		start, end, _ := strings.Cut(strings.TrimPrefix(title[5], "pc="), "..")
		if own == nil {
			own = []printedRow{{start: hex(start), columns: cie.columns}}
		}
		for i, row := range own {
			row.end, row.signal = hex(end), cie.signal
			if i+1 < len(own) {
				row.end = min(row.end, own[i+1].start)
			}
			if row.start < row.end {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// rule is not for a row whose CFA is an expression, which readelf leaves out.
func (r printedRow) rule() Rule {
	register, distance, _ := strings.Cut(r.columns["CFA"], "+")
	offset, _ := strconv.Atoi(distance)
	base := map[string]Base{"rsp": SP, "rbp": BP}[register]
	kept := func(column string) bool { return slices.Contains([]string{"", "u", "s"}, r.columns[column]) }
	saved, err := strconv.Atoi(strings.TrimPrefix(r.columns["rbp"], "c"))
	if base == End || r.signal || r.columns["ra"] != "c-8" || !kept("rsp") || err != nil && !kept("rbp") {
		return Rule{}
	}
	return Rule{base, int32(offset), int32(saved), -8}
}

func TestRulesAgreeWithReadelf(t *testing.T) {
	for name, build := range map[string]func(*testing.T) string{
		"libc":      func(t *testing.T) string { return systemLibrary(t, "libc.so.6") },
		"libstdc++": func(t *testing.T) string { return systemLibrary(t, "libstdc++.so.6") },
		"PIE":       func(t *testing.T) string { return compile(t, "calls.c", "-fPIE", "-pie") },
		"not PIE":   func(t *testing.T) string { return compile(t, "calls.c", "-no-pie") },
		"no table":  func(t *testing.T) string { return compile(t, "calls.c", "-static", "-Wl,--no-eh-frame-hdr") },
	} {
		t.Run(name, func(t *testing.T) {
			path := build(t)
			m, file, rows := open(t, path), openReference(t, path), printedRows(t, path)
			if len(rows) < 20 {
				t.Fatalf("readelf printed %d rows", len(rows))
			}
			for _, row := range rows {
				if row.columns["CFA"] == "exp" && !row.signal {
					continue
				}
				for _, address := range []uint64{row.start, row.end - 1} {
					if got, want := m.Rule(file.offset(address)), row.rule(); got != want {
						t.Fatalf("at %#x: got %+v, want %+v from %v", address, got, want, row.columns)
					}
				}
			}
			t.Logf("%d rows", len(rows))
		})
	}
}

func TestRealignedFrame(t *testing.T) {
	path := compile(t, "calls.c", "-fPIE", "-pie")
	m, file := open(t, path), openReference(t, path)
	_, raw, found := strings.Cut(run(t, "readelf", "--debug-dump=frames", path),
		"DW_CFA_def_cfa_expression (DW_OP_breg6 (rbp): ")
	if !found {
		t.Skip("only gcc realigns a frame this way")
	}
	distance, _, _ := strings.Cut(raw, ";")
	offset, err := strconv.Atoi(distance)
	check(t, err)

	for _, row := range printedRows(t, path) {
		if row.columns["CFA"] == "exp" && row.columns["rbp"] == "exp" {
			if got, want := m.Rule(file.offset(row.start)), (Rule{Realigned, int32(offset), 0, -8}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			return
		}
	}
	t.Error("readelf printed no such row")
}

func TestRuleInPLT(t *testing.T) {
	path := compile(t, "calls.c", "-fcf-protection=none", "-Wl,-z,lazy")
	m := open(t, path)
	// An entry jumps in 6 bytes, pushes in 5, and jumps again.
	entry := openReference(t, path).Section(".plt").Offset + 16
	for into, offset := range map[uint64]int32{0: 8, 6: 8, 11: 16} {
		if got, want := m.Rule(entry+into), (Rule{SP, offset, 0, -8}); got != want {
			t.Errorf("at byte %d: got %+v, want %+v", into, got, want)
		}
	}
}

func TestCodeWithoutRules(t *testing.T) {
	path := compile(t, "calls.c", "-fPIE", "-pie")
	m := open(t, path)
	for _, offset := range []uint64{0, openReference(t, path).offsets(t, "bare")[0], 1 << 40, 1<<64 - 1} {
		if got := m.Rule(offset); got != FramePointer {
			t.Errorf("at %#x: got %+v", offset, got)
		}
	}
}

func TestRulesNeedNoSections(t *testing.T) {
	path := compile(t, "calls.c", "-fPIE", "-pie")
	const sectionCount, tableEncoding, omitted = 60, 3, 0xff
	file, data := openReference(t, path), read(t, path)
	clear(data[sectionCount:][:2])
	withTable := open(t, write(t, filepath.Join(t.TempDir(), "table"), data))
	data[file.Section(".eh_frame_hdr").Offset+tableEncoding] = omitted
	without := open(t, write(t, filepath.Join(t.TempDir(), "none"), data))

	whole := open(t, path)
	for _, offset := range file.offsets(t, "outer") {
		if want := whole.Rule(offset); withTable.Rule(offset) != want || without.Rule(offset) != want {
			t.Fatalf("at %#x: got %+v and %+v, want %+v", offset, withTable.Rule(offset), without.Rule(offset), want)
		}
	}
}

func TestRuleDoesNotWaitForSymbols(t *testing.T) {
	path := compile(t, "calls.c", "-fPIE", "-pie")
	m := open(t, path)
	m.symbolizer().mu.Lock()
	defer m.symbolizer().mu.Unlock()
	if got, want := m.Rule(openReference(t, path).offsets(t, "main")[0]), (Rule{SP, 8, 0, -8}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func BenchmarkRule(b *testing.B) {
	path := systemLibrary(b, "libstdc++.so.6")
	m, text := open(b, path), openReference(b, path).Section(".text")
	for i := uint64(0); b.Loop(); i += 7919 {
		m.Rule(text.Offset + i%text.Size)
	}
}
