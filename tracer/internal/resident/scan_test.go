package resident

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/internal/testenv"
)

func TestProbePrecedence(t *testing.T) {
	j := startJob(t)
	chunk := j.do("malloc", 100_000)
	m := j.mapPrivate(8 * mib)
	j.do("write", m, 6*mib, page)
	base := j.scan(Known{})
	bss := j.ask("bss")
	j.do("write", bss[0]+mib, 4*mib, page)

	c := j.scan(Known{
		Tensors: []Range{extent(m+6*mib-10, mib), extent(chunk+64, 1001), extent(chunk+64, 500)},
		Regions: []Region{
			region(m, 8*mib, BeforeAttach),
			region(m+mib, mib, Python),
			region(m, 3*mib, Mmap),
			region(m+3*mib, mib, Heap),
			region(m+4*mib, mib, Stacks),
			region(chunk+1000, 5065, Pinned),
			region(m+mib, 7, Pinned),
		},
	})
	want := base.Lines
	want[Tensor] = 10 + 1001
	want[Pinned] = 5000 + 7
	want[Heap] += mib - 1001 - 5000
	want[Python] = mib - 7
	want[Mmap] = 2 * mib
	want[Stacks] += mib
	want[BeforeAttach] = mib - 10
	want[ProgramData] += 4 * mib
	for line := range NumLines {
		near(t, line.String(), c.Lines[line], want[line], 0)
	}
	near(t, "ProportionalAnon", c.ProportionalAnon, j.kernel("smaps_rollup", "Pss_Anon"), 512*kib)
	near(t, "Anon", c.Anon, j.kernel("status", "RssAnon"), 0)
	near(t, "Files", c.Lines[Files], j.kernel("smaps_rollup", "Rss")-j.kernel("smaps_rollup", "Anonymous"), 0)
}

func TestProbeVastMappings(t *testing.T) {
	j := startJob(t)
	reserved, sparse, sealed := j.mapPrivate(8*tib), j.mapPrivate(2*tib), j.mapPrivate(gib)
	j.do("protect", reserved, 8*tib, unix.PROT_NONE)
	j.do("write", sparse, 2*tib, 8*gib)
	j.do("write", sparse+mib, 8*mib, page)
	j.do("write", sealed, 4*mib, page)
	// Keep it from merging with its neighbours.
	j.do("advise", sealed, gib, unix.MADV_DONTDUMP)
	j.do("protect", sealed, gib, unix.PROT_NONE)

	bothWays(t, j, func(t *testing.T, p *Process) {
		c := take(t, p, Known{Regions: []Region{
			region(sparse+mib, 8*mib, Pinned),
			region(reserved, 8*tib, Stacks), region(sparse, 2*tib, Mmap), region(sealed, gib, Python),
		}})
		near(t, "the sparse mapping", c.Lines[Mmap], 256*page, 0)
		near(t, "its busy end", c.Lines[Pinned], 8*mib, 0)
		near(t, "what was written before PROT_NONE", c.Lines[Python], 4*mib, 0)
	})
}

func TestProbeZeroPagesDoNotCount(t *testing.T) {
	testenv.NeedRoot(t)
	t.Setenv("HUGE_PAGES", "1")
	j := startJob(t)
	m := j.mapPrivate(64 * mib)
	// A kernel without huge pages refuses these.
	j.ask("advise", m, 32*mib, unix.MADV_NOHUGEPAGE)
	j.ask("advise", m+32*mib, 32*mib, unix.MADV_HUGEPAGE)
	j.do("read", m, 64*mib, page)
	j.do("write", m, 32*mib, 8*page)
	known := Known{Regions: []Region{region(m, 64*mib, Mmap), rest(BeforeAttach)}}

	bothWays(t, j, func(t *testing.T, p *Process) {
		c := take(t, p, known)
		near(t, "Mmap", c.Lines[Mmap], 4*mib, 0)
		near(t, "the sum", sum(c), j.kernel("smaps_rollup", "Rss"), 0)
	})

	// This is how they are told without the privilege to see frames.
	if p := j.open(); p.canSearch {
		s := scanner{pagemap: p.pagemap, canSearch: true, mounts: &mounts{}, entries: make([]proc.Page, maxBatch)}
		must(t, s.scanMapping(&mapping{span: extent(m, 64*mib).span(), perms: proc.Perms{Read: true, Write: true}}))
		near(t, "what a search finds", s.found, 4*mib, 0)
	}
}

func TestProbeFork(t *testing.T) {
	j := startJob(t)
	j.do("sizes", 5000, 2000, 2000)
	j.do("interleave")
	m := j.mapPrivate(16 * mib)
	j.do("write", m, 16*mib, page)
	parent := *j
	j.pid = int(j.do("fork"))
	j.do("write", m, 4*mib, page)

	state := func() [4]int64 {
		return [4]int64{
			j.kernel("smaps_rollup", "Private_Dirty"), j.kernel("smaps_rollup", "Rss"),
			parent.kernel("smaps_rollup", "Private_Dirty"), parent.kernel("smaps_rollup", "Rss"),
		}
	}
	inUse := j.ask("mallinfo")[0]
	before := state()
	c := j.scan(Known{Forked: true, Regions: []Region{region(m, 16*mib, CopiedSinceFork)}})
	near(t, "CopiedSinceFork", c.Lines[CopiedSinceFork], 4*mib, 0)
	// Pss charges the child for half of each page that it shares.
	pss := j.kernel("smaps_rollup", "Pss_Anon")
	near(t, "Inherited", c.Lines[Inherited], 2*(j.kernel("smaps_rollup", "Anonymous")-pss), 2*page)
	near(t, "ProportionalAnon", c.ProportionalAnon, pss, 0)
	near(t, "the child's own heap", c.Lines[Heap]+c.Lines[HeapKept], 0, 32*kib)

	ofParent := parent.scan(Known{})
	near(t, "the parent's Heap", ofParent.Lines[Heap], inUse, 16*kib)
	near(t, "the parent's Inherited", ofParent.Lines[Inherited], 0, 0)

	if !c.WalkedHeap || !ofParent.WalkedHeap {
		t.Error("a heap was not walked")
	}
	if after := state(); after != before {
		t.Errorf("Private_Dirty and Rss of the child and parent went from %v to %v", before, after)
	}
}

func TestProbeSharedMemory(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		testenv.Missing(t, "mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	held, unlinked := filepath.Join(dir, "held open"), filepath.Join(dir, "unlinked")
	must(t, os.WriteFile(held, make([]byte, mib), 0o600))
	must(t, os.WriteFile(unlinked, make([]byte, 2*mib), 0o600))
	var st unix.Stat_t
	must(t, unix.Stat(held, &st))

	j := startJob(t, held, unlinked, "/dev/null")
	base := j.scan(Known{})
	j.do("open", 1)
	j.do("open", 1)
	j.do("open", 3)
	fd := j.do("open", 2)
	j.do("write", j.do("map", 2*mib, unix.MAP_SHARED, fd), 2*mib, page)
	j.do("close", fd)
	must(t, os.Remove(unlinked))
	j.do("write", j.do("map", 4*mib, unix.MAP_SHARED, j.do("memfd", 8*mib)), 3*mib, page)
	j.do("write", j.do("sysv", 5*mib), 4*mib, page)
	anon := j.do("map", 6*mib, unix.MAP_SHARED|unix.MAP_ANONYMOUS, -1)
	j.do("write", anon, 5*mib, page)

	c := j.scan(Known{Regions: []Region{region(anon, 6*mib, Mmap), rest(BeforeAttach)}})
	near(t, "Shm", c.Lines[Shm], 9*mib, 0)
	near(t, "Mmap", c.Lines[Mmap], 5*mib, 0)
	near(t, "Shmem", c.Shmem, j.kernel("status", "RssShmem"), 0)
	near(t, "Descriptors", int64(c.Descriptors-base.Descriptors), 4, 0)

	want := []SharedFile{
		{Name: "SYSV00000000", Size: 5 * mib, Allocated: 4 * mib, Mapped: true},
		{Name: "held open", Size: mib, Allocated: mib, Linked: true, Open: true},
		{Name: "memfd:segment", Size: 8 * mib, Allocated: 3 * mib, Mapped: true, Open: true},
		{Name: "unlinked", Size: 2 * mib, Allocated: 2 * mib, Mapped: true},
		{Name: "zero", Size: 6 * mib, Allocated: 5 * mib, Mapped: true},
	}
	if diff := cmp.Diff(append(want, base.SharedFiles...), c.SharedFiles,
		cmpopts.IgnoreFields(SharedFile{}, "Device", "Inode"),
		cmpopts.SortSlices(func(a, b SharedFile) bool { return a.Name < b.Name }),
	); diff != "" {
		t.Errorf("shared files (-want +got):\n%s", diff)
	}
	for _, f := range c.SharedFiles {
		if f.Name == "held open" && (f.Inode != st.Ino || f.Device != unix.Major(st.Dev)<<20|unix.Minor(st.Dev)) {
			t.Errorf("%+v is not device %#x, inode %d", f, st.Dev, st.Ino)
		}
	}
}

func TestProbeGone(t *testing.T) {
	for name, end := range map[string]func(*job){
		"exit": (*job).end,
		"exec": func(j *job) { j.do("exec"); j.do("nothing") },
	} {
		t.Run(name, func(t *testing.T) {
			j := startJob(t)
			p := j.open()
			if _, err := p.Scan(func() Known { end(j); return Known{} }); !errors.Is(err, ErrGone) {
				t.Errorf("during a scan: got %v, want ErrGone", err)
			}
			if _, err := p.Scan(func() Known { return Known{} }); !errors.Is(err, ErrGone) {
				t.Errorf("before a scan: got %v, want ErrGone", err)
			}
		})
	}
}

// startTorch runs an interpreter that has imported torch and holds a 64 MiB tensor.
func startTorch(t testing.TB) (*job, Range) {
	torch := testenv.TorchCPU(t)
	cmd := exec.Command(torch.Python, "-c", `
import sys, torch
x = torch.ones(16 << 20)
for _ in sys.stdin:
    print(x.data_ptr(), x.nbytes, 0, flush=True)`)
	cmd.Env = append(os.Environ(), torch.Env...)
	j := start(t, cmd)
	tensor := j.ask("tensor")
	return j, extent(tensor[0], tensor[1])
}

func TestTorch(t *testing.T) {
	j, tensor := startTorch(t)
	bothWays(t, j, func(t *testing.T, p *Process) {
		before := j.kernel("smaps_rollup", "Rss")
		c := take(t, p, Known{Tensors: []Range{tensor}, Regions: []Region{rest(BeforeAttach)}})
		after := j.kernel("smaps_rollup", "Rss")
		t.Logf("%+v", c)
		near(t, "Tensor", c.Lines[Tensor], 64*mib, 0)
		// The kernel may take back pages of the libraries meanwhile.
		near(t, "the sum", sum(c), (before+after)/2, 64*kib+abs(before-after)/2)
		if !c.WalkedHeap {
			t.Error("the heap was not walked")
		}
	})
}

func BenchmarkScan(b *testing.B) {
	run := func(name string, j *job) {
		for _, way := range []string{"search", "no search"} {
			b.Run(name+"/"+way, func(b *testing.B) {
				p := j.open()
				p.canSearch = p.canSearch && way == "search"
				b.ReportAllocs()
				for b.Loop() {
					take(b, p, Known{})
				}
			})
		}
		j.end()
	}
	j, _ := startTorch(b)
	run("torch", j)

	j = startJob(b)
	j.do("protect", j.mapPrivate(16*tib), 16*tib, unix.PROT_NONE)
	j.do("write", j.mapPrivate(2*tib), 2*tib, 8*gib)
	run("18 TiB mapped", j)

	j = startJob(b)
	j.do("sizes", 1<<20, 100, 140)
	j.do("interleave")
	run("2M chunks", j)

	j = startJob(b)
	j.do("write", j.mapPrivate(gib), gib, page)
	run("1 GiB dense", j)
}
