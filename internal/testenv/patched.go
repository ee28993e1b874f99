package testenv

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// PatchedFiles lists the files whose names start like path's, and whose code differs in a process's memory.
func PatchedFiles(t testing.TB, pid int, path string) (files []string) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	proc, err := procfs.NewProc(pid)
	check(err)
	mappings, err := proc.ProcMaps()
	check(err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	check(err)
	defer memory.Close()

	for _, m := range mappings {
		if !m.Perms.Execute || !strings.HasPrefix(filepath.Base(m.Pathname), filepath.Base(path)) {
			continue
		}
		file, err := os.Open(m.Pathname)
		check(err)
		want, err := io.ReadAll(io.NewSectionReader(file, m.Offset, int64(m.EndAddr-m.StartAddr)))
		check(err)
		check(file.Close())
		got := make([]byte, len(want))
		_, err = memory.ReadAt(got, int64(m.StartAddr))
		check(err)
		if !bytes.Equal(got, want) {
			files = append(files, filepath.Base(m.Pathname))
		}
	}
	return files
}
