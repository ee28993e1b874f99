package tracer

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// An export is a function as debug/elf sees it.
type export struct {
	offset uint64
	code   []byte
}

// exportsOf returns the default version of each function that a file exports.
func exportsOf(t *testing.T, path string) map[string]export {
	data := must(os.ReadFile(path))(t)
	file := must(elf.NewFile(bytes.NewReader(data)))(t)
	exports := make(map[string]export)
	for _, s := range must(file.DynamicSymbols())(t) {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Section != elf.SHN_UNDEF && !s.VersionIndex.IsHidden() {
			section := file.Sections[s.Section]
			offset := s.Value - section.Addr + section.Offset
			exports[s.Name] = export{offset, data[offset : offset+s.Size]}
		}
	}
	return exports
}

// checkProbes checks that each target that a library exports has one sound
// probe, and returns the exports.
func checkProbes(t *testing.T, path string, wanted []target) map[string]export {
	lib := must(inspect(must(os.Open(path))(t), filepath.Base(path)))(t)
	defer lib.file.Close()
	exports, probes := exportsOf(t, path), slices.Concat(lib.probes, lib.heapProbes)

	for _, p := range probes {
		if _, ok := exports[targets[p.target].symbol]; !ok {
			t.Errorf("%s is probed, and not exported", targets[p.target].symbol)
		}
	}
	var stepped []string
	for _, target := range wanted {
		function, ok := exports[target.symbol]
		if !ok {
			continue
		}
		inside := slices.DeleteFunc(slices.Clone(probes), func(p probe) bool { return p.Offset-function.offset >= uint64(len(function.code)) })
		// One function may have several names, if they take the same arguments.
		if len(inside) != 1 || inside[0].hook() != target.hook {
			t.Errorf("%s has the probes %+v, want one of hook %d", target.symbol, inside, target.hook)
			continue
		}
		if target.hook.Returns() {
			checkStackUntouched(t, target.symbol, function.code[:inside[0].Offset-function.offset])
		}
		if !inside[0].Emulated {
			stepped = append(stepped, target.symbol)
		}
	}
	t.Logf("%s has %d probes; single-stepped: %v", lib.name, len(probes), stepped)
	return exports
}

// checkStackUntouched checks the code before a return probe, which would
// otherwise overwrite something that is not the return address.
func checkStackUntouched(t *testing.T, name string, code []byte) {
	moves := []x86asm.Op{x86asm.PUSH, x86asm.POP, x86asm.PUSHFQ, x86asm.CALL, x86asm.RET, x86asm.ENTER, x86asm.LEAVE}
	const endbr64 = "\xf3\x0f\x1e\xfa"
	for code = bytes.TrimPrefix(code, []byte(endbr64)); len(code) > 0; {
		inst, err := x86asm.Decode(code, 64)
		if err != nil || slices.Contains(moves, inst.Op) || inst.Args[0] == x86asm.RSP {
			t.Errorf("%s is probed after %v (%v)", name, inst, err)
			return
		}
		code = code[inst.Len:]
	}
}

func TestTargetsInNVIDIAsLibraries(t *testing.T) {
	libcuda, libcudart := testenv.NVIDIALibraries(t)
	driver, runtime := checkProbes(t, libcuda, cudaTargets), checkProbes(t, libcudart, cudaTargets)

	known := make(map[string]bool)
	for _, target := range cudaTargets {
		known[target.symbol] = true
		exports := driver
		if strings.HasPrefix(target.symbol, "cuda") {
			exports = runtime
		}
		if _, ok := exports[target.symbol]; !ok {
			t.Errorf("NVIDIA's libraries have no %s", target.symbol)
		}
	}

	// Of a function with revisions, the first takes 32-bit sizes and is long out of use.
	linear := regexp.MustCompile(`^cu(Mem(Alloc|Free|Host(Alloc|Register|Unregister)|Create|Release|Import|Retain|PoolImport)|Mem(Map|Unmap)$|Ipc(Open|Close)Mem)`)
	for name := range driver {
		if _, revised := driver[name+"_v2"]; linear.MatchString(name) && !revised && !known[name] && name != "cuMemPoolImportFromShareableHandle" {
			t.Errorf("the driver's %s is not a target", name)
		}
	}
}

func TestTargetsInAllocators(t *testing.T) {
	for _, name := range []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"} {
		t.Run(name, func(t *testing.T) {
			var path string
			if name == "glibc" {
				compiler := testenv.Program(t, "cc", "gcc", "clang")
				path = strings.TrimSpace(string(must(exec.CommandContext(t.Context(), compiler, "-print-file-name=libc.so.6").Output())(t)))
			} else {
				path = testenv.Allocator(t, name)
			}
			if roleOf(filepath.Base(must(filepath.EvalSymlinks(path))(t))) == anyCode {
				t.Errorf("%s is not known for an allocator", path)
			}
			exports := checkProbes(t, path, heapTargets)
			for _, target := range heapTargets {
				// What an allocator leaves out, as conda-forge's jemalloc does this, goes to glibc.
				optional := name != "glibc" && target.symbol == "aligned_alloc"
				if _, ok := exports[target.symbol]; !ok && !optional {
					t.Errorf("%s has no %s", path, target.symbol)
				}
			}
		})
	}
}

func TestTorchMayLackAnyTarget(t *testing.T) {
	whole := must(os.ReadFile(filepath.Join(filepath.Dir(testenv.TorchCPU(t).Python), "../lib/libc10.so")))(t)
	for hidden, want := range map[string][]record.Layer{
		"nothing at all":                   nil,
		"reportOutOfMemoryToProfiler":      nil,
		"reportMemoryUsageToProfiler":      {record.CUDATensor},
		"ProfiledCPUMemoryReporter3New":    {record.CPUTensor},
		"ProfiledCPUMemoryReporter6Delete": {record.CPUTensor},
	} {
		path := filepath.Join(t.TempDir(), "libc10.so")
		if err := os.WriteFile(path, bytes.ReplaceAll(whole, []byte(hidden), bytes.ToUpper([]byte(hidden))), 0o600); err != nil {
			t.Fatal(err)
		}
		lib := must(inspect(must(os.Open(path))(t), "libc10.so"))(t)
		got := slices.DeleteFunc([]record.Layer{record.CPUTensor, record.CUDATensor}, func(layer record.Layer) bool {
			return !torchLacks([]*library{lib, {name: torchCUDA}}, layer)
		})
		if lib.file.Close(); !slices.Equal(got, want) {
			t.Errorf("without %s, %v are off, want %v", hidden, got, want)
		}
	}
}
