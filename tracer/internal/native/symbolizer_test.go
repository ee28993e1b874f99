package native

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// addr2line returns the frames at each byte of a function.
func addr2line(t *testing.T, path, function string) (frames [][]Symbol) {
	s := openReference(t, path).symbol(t, function)
	args := []string{"-a", "-f", "-i", "-C", "-e", path}
	for i := range s.Size {
		args = append(args, fmt.Sprintf("%#x", s.Value+i))
	}
	for _, answer := range strings.Split("\n"+run(t, "addr2line", args...), "\n0x")[1:] {
		var symbols []Symbol
		for pair := range slices.Chunk(strings.Split(answer, "\n")[1:], 2) {
			place, _, _ := strings.Cut(pair[1], " (discriminator")
			file, line, _ := strings.Cut(place, ":")
			number, _ := strconv.Atoi(line)
			symbols = append(symbols, Symbol{pair[0], filepath.Clean(file), number})
		}
		frames = append(frames, symbols)
	}
	return frames
}

func names(symbols []Symbol) (names []string) {
	for _, s := range symbols {
		names = append(names, s.Name)
	}
	return names
}

// deepest returns the longest answer within a function.
func deepest(m *Module, offsets []uint64, root Opener) (symbols []Symbol) {
	for _, offset := range offsets {
		if found := m.Symbolize(offset, root); len(found) > len(symbols) {
			symbols = found
		}
	}
	return symbols
}

func TestSymbolsAgreeWithAddr2line(t *testing.T) {
	for _, flags := range []string{
		"-fPIE -pie", "-no-pie", "-static", "-gdwarf-4", "-gz", "-ffunction-sections -Wl,--gc-sections",
	} {
		t.Run(flags, func(t *testing.T) {
			path := compile(t, "calls.c", strings.Fields(flags)...)
			m, file := open(t, path), openReference(t, path)
			// addr2line is misled by what the linker has dropped, so it gets to see all.
			whole := compile(t, "calls.c", strings.Fields(strings.TrimSuffix(flags, "-Wl,--gc-sections"))...)
			for _, function := range []string{"outer", "outer.cold", "variable", "realigned", "main"} {
				want := addr2line(t, whole, function)
				for i, offset := range file.offsets(t, function) {
					if diff := cmp.Diff(want[i], m.Symbolize(offset, nil)); diff != "" {
						t.Fatalf("%s+%d (-want +got):\n%s", function, i, diff)
					}
				}
			}
		})
	}
}

func TestZstdSections(t *testing.T) {
	path, packed := compile(t, "calls.c", "-fPIE", "-pie"), filepath.Join(t.TempDir(), "packed")
	if !strings.Contains(run(t, "objcopy", "--help"), "zstd") {
		t.Skip("objcopy is older than zstd sections")
	}
	run(t, "objcopy", "--compress-debug-sections=zstd", path, packed)
	offsets := openReference(t, path).offsets(t, "outer")
	if diff := cmp.Diff(deepest(open(t, path), offsets, nil), deepest(open(t, packed), offsets, nil)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestInlinedNamesAreQualified(t *testing.T) {
	const grow = "_ZN5store4growIiEET_S1_"
	for _, flag := range []string{"-gdwarf-4", "-gdwarf-5", "-flto"} {
		t.Run(flag, func(t *testing.T) {
			path := compile(t, "scopes.cc", flag)
			m, offsets := open(t, path), openReference(t, path).offsets(t, grow)
			got := names(deepest(m, offsets, nil))
			// Whether a lambda has a mangled name, and so a number, depends on the compiler.
			for i := range got {
				got[i] = strings.Replace(got[i], "{lambda()#1}", "{lambda}", 1)
			}
			want := []string{
				"store::Pool<float>::take",
				"store::(anonymous namespace)::Local::fill",
				"store::prepare",
				"store::grow<int>::{lambda}::operator()",
				"store::grow<int>",
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}

			sameLine := func(a, b Symbol) bool { return a.Line == b.Line }
			for i, want := range addr2line(t, path, grow) {
				if got := m.Symbolize(offsets[i], nil); !slices.EqualFunc(got, want, sameLine) {
					t.Fatalf("at byte %d: got %v, want the lines of %v", i, got, want)
				}
			}
		})
	}
}

func TestNoNameOutsideSymbols(t *testing.T) {
	path := compile(t, "calls.c", "-fPIE", "-pie")
	m, bare := open(t, path), openReference(t, path).offsets(t, "bare")[0]
	if got := names(m.Symbolize(bare, nil)); !slices.Equal(got, []string{"bare"}) {
		t.Errorf("got %q, want bare", got)
	}
	for _, offset := range []uint64{bare + 1, 0, 1 << 40} {
		if got := m.Symbolize(offset, nil); got != nil {
			t.Errorf("at %#x: got %v", offset, got)
		}
	}
}

func TestPublicAliasesWin(t *testing.T) {
	libc := systemLibrary(t, "libc.so.6")
	// Under / there may be a debug file, with many more aliases.
	for _, c := range [][2]string{{libc, t.TempDir()}, {libc, "/"}, {compile(t, "calls.c", "-static"), t.TempDir()}} {
		m, file := open(t, c[0]), openReference(t, c[0])
		for _, want := range []string{"malloc", "free", "calloc", "mmap", "munmap"} {
			got := names(m.Symbolize(file.offsets(t, want)[0], under(c[1])))
			if got == nil || got[len(got)-1] != want {
				t.Errorf("%q: got %q, want %s", c, got, want)
			}
		}
	}
}

func TestFunctions(t *testing.T) {
	for _, c := range []struct{ path, name, symbol string }{
		{compile(t, "calls.c", "-no-pie"), "outer", "outer"},
		{compile(t, "scopes.cc", "-gdwarf-5"), "store::grow<int>", "_ZN5store4growIiEET_S1_"},
		{systemLibrary(t, "libc.so.6"), "__libc_malloc", "malloc"},
	} {
		got := open(t, c.path).Functions(func(name string) bool { return name == c.name })
		if want := openReference(t, c.path).offsets(t, c.symbol)[:1]; !slices.Equal(got, want) {
			t.Errorf("%s: got %#x, want %#x", c.name, got, want)
		}
	}
}

func TestFunctionsWith(t *testing.T) {
	path := compile(t, "scopes.cc", "-gdwarf-5")
	got := open(t, path).FunctionsWith("grow", func(string) bool { return true })
	if want := openReference(t, path).offsets(t, "_ZN5store4growIiEET_S1_")[:1]; !slices.Equal(got, want) {
		t.Errorf("got %#x, want %#x", got, want)
	}
}

func TestShedsWhatIsIdle(t *testing.T) {
	path := compile(t, "calls.c")
	m, offsets, want := open(t, path), openReference(t, path).offsets(t, "outer"), addr2line(t, path, "outer")
	for i, wait := range []int{2, 3, 5} {
		if diff := cmp.Diff(want[i], m.Symbolize(offsets[i], nil)); diff != "" {
			t.Errorf("after %d sheddings (-want +got):\n%s", i, diff)
		}
		for call := 1; call <= wait; call++ {
			if shed := m.Shed(); shed != (call == wait) {
				t.Fatalf("call %d of %d gave %v", call, wait, shed)
			}
		}
	}
}
