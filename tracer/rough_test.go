package tracer_test

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

func TestRoughControlFlow(t *testing.T) {
	tr := newTrace(t, tracer.Options{NativeTensors: true})
	t.Setenv("ROUGH_LIBRARY", hogLibrary(t))
	for _, name := range []string{"libc10.so", "libcuda.so.1"} {
		p := startPuppet(t)
		p.do("dlopen", libraryNamed(t, name, "testdata/rough.cc", "-O1", "-lstdc++"))
		tr.attach(p)
		check(t, tr.WatchHeap(tr.history(p.pid).Process.ID, 1024))
		if testenv.PatchedFiles(t, p.pid, name) == nil || testenv.PatchedFiles(t, p.pid, "libc.so") == nil {
			t.Fatalf("%s or the C library has no probe", name)
		}
		for _, function := range []string{"exceptions", "jumps", "switches", "forks", "reloads"} {
			const turns = 300
			if got := p.do("call", function, turns); got != turns {
				t.Errorf("as %s, %d of %d %s went well", name, got, turns, function)
			}
			tr.drain()
		}

		// All other threads die, and the one that is left takes the PID.
		p.send("thread", "exec", puppetPath(t))
		if pid := p.number(); pid != int64(p.pid) {
			t.Fatalf("after an exec from a thread, process %d says %d", p.pid, pid)
		}
		p.mmap(3 * mib)
		tr.expect(p.pid, record.Mmap, 3*mib)
		p.exit(0)
	}
}
