package tracer_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// patchedFiles lists the files with a name like path's whose code differs in a process's memory.
func patchedFiles(t *testing.T, pid int, path string) (files []string) {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	check(t, err)
	defer memory.Close()

	for _, m := range mappings(t, pid) {
		if !m.Perms.Execute || !strings.HasPrefix(filepath.Base(m.Pathname), filepath.Base(path)) {
			continue
		}
		file, err := os.ReadFile(m.Pathname)
		check(t, err)
		code := make([]byte, min(int(m.EndAddr-m.StartAddr), len(file[m.Offset:])))
		_, err = memory.ReadAt(code, int64(m.StartAddr))
		check(t, err)
		if !bytes.HasPrefix(file[m.Offset:], code) {
			files = append(files, filepath.Base(m.Pathname))
		}
	}
	return files
}
