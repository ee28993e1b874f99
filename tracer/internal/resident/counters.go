package resident

import (
	"strconv"
	"strings"
)

// status holds the kernel's counters for a process.
type status struct {
	anon, file, shmem, swap int64
	threads                 int
}

func (s status) rss() int64 { return s.anon + s.file + s.shmem }

// near reports whether the counters differ by too little to matter to a ledger.
func (s status) near(o status) bool {
	moved := abs(s.anon-o.anon) + abs(s.file-o.file) + abs(s.shmem-o.shmem)
	return moved <= max(s.rss()/200, 256<<10)
}

func abs(n int64) int64 { return max(n, -n) }

func (p *Process) readStatus() (status, error) {
	text, err := p.read("status")
	return status{
		anon:    number(text, "RssAnon") << 10,
		file:    number(text, "RssFile") << 10,
		shmem:   number(text, "RssShmem") << 10,
		swap:    number(text, "VmSwap") << 10,
		threads: int(number(text, "Threads")),
	}, err
}

// readProportionalAnon makes the kernel walk every page.
func (p *Process) readProportionalAnon() (int64, error) {
	text, err := p.read("smaps_rollup")
	return number(text, "Pss_Anon") << 10, err
}

// number returns N from the line "key: N" of text, or 0. It skips the first line.
func number(text, key string) int64 {
	_, rest, _ := strings.Cut(text, "\n"+key+":")
	rest, _, _ = strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(rest, "kB")), 10, 64)
	return n
}
