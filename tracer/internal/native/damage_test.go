package native

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestDamagedFiles(t *testing.T) {
	for seed, path := range []string{
		compile(t, "calls.c", "-fPIE", "-pie"),
		compile(t, "calls.c", "-gz"),
		compile(t, "calls.c", "-Wl,--no-eh-frame-hdr"),
		compile(t, "scopes.cc", "-gdwarf-4"),
	} {
		whole, file, root := read(t, path), openReference(t, path), t.TempDir()
		offsets := open(t, path).Functions(func(string) bool { return true })

		// Damage goes to the headers at both ends, and to each section that is read.
		targets := [][2]int{{0, 1024}, {len(whole) - 64*len(file.Sections), 64 * len(file.Sections)}}
		for _, s := range file.Sections {
			for _, part := range []string{"debug", "eh_frame", "tab", "note"} {
				if strings.Contains(s.Name, part) {
					targets = append(targets, [2]int{int(s.Offset), int(s.FileSize)})
				}
			}
		}

		random := rand.New(rand.NewPCG(uint64(seed), 0))
		for round := range 200 {
			data := slices.Clone(whole)
			target := targets[random.IntN(len(targets))]
			for range 1 + random.IntN(8) {
				fill := []byte{0, 0x7f, 0x80, 0xff, byte(random.Uint32())}[random.IntN(5)]
				copy(data[target[0]+random.IntN(target[1]):], bytes.Repeat([]byte{fill}, 1<<random.IntN(4)))
			}
			if round%10 == 0 {
				data = data[:random.IntN(len(data))]
			}
			m := open(t, write(t, filepath.Join(root, "damaged"), data))
			if spent := allocated(func() { exercise(m, offsets, under(root)) }); spent > maxDWARF+maxScan {
				t.Errorf("seed %d, round %d: allocated %d bytes", seed, round, spent)
			}
			check(t, m.Close())
		}
	}
}

func TestFileChangesWhileOpen(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "job"), read(t, compile(t, "calls.c", "-fPIE", "-pie")))
	m := open(t, path)
	offsets := m.Functions(func(string) bool { return true })
	exercise(m, offsets[:1], nil)
	check(t, os.Truncate(path, 100))
	exercise(m, offsets[:len(offsets)/2], nil)
	check(t, m.Close())
	exercise(m, offsets, nil)
}

func TestTooMuchDWARFLeavesNames(t *testing.T) {
	path := compile(t, "calls.c", "-gz")
	const inflatedSize = 8
	file, data := openReference(t, path), read(t, path)
	binary.LittleEndian.PutUint64(data[file.Section(".debug_info").Offset+inflatedSize:], maxDWARF+1)
	m, offsets := open(t, write(t, filepath.Join(t.TempDir(), "job"), data)), file.offsets(t, "outer")

	var got []Symbol
	spent := allocated(func() { got = deepest(m, offsets, nil) })
	if !slices.Equal(got, []Symbol{{Name: "outer"}}) || spent > 1<<20 {
		t.Errorf("got %v for %d bytes", got, spent)
	}
}

func exercise(m *Module, functions []uint64, root Opener) {
	for _, offset := range functions {
		for into := uint64(0); into < 48; into += 12 {
			m.Rule(offset + into)
			m.Symbolize(offset+into, root)
		}
	}
	m.Functions(func(string) bool { return true })
}

func allocated(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
