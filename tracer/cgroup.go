package tracer

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Cgroup is the folder of a control group.
type Cgroup string

// FindCgroup takes a folder, or a path as /proc/PID/cgroup shows it.
func FindCgroup(path string) (Cgroup, error) {
	for _, mount := range []string{"", "/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/memory"} {
		folder := filepath.Join(mount, path)
		if _, err := os.Stat(filepath.Join(folder, "cgroup.procs")); err == nil {
			return Cgroup(folder), nil
		}
	}
	return "", fmt.Errorf("%s is not a cgroup: name a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup", path)
}

// PIDs lists the processes in the group and those below it, other than this
// one. Groups come and go, so one that cannot be read counts as empty.
func (c Cgroup) PIDs() []int {
	var pids []int
	_ = fs.WalkDir(os.DirFS(string(c)), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		list, _ := os.ReadFile(filepath.Join(string(c), path, "cgroup.procs"))
		for field := range strings.FieldsSeq(string(list)) {
			// A process outside our PID namespace is listed as zero.
			if pid, _ := strconv.Atoi(field); pid != 0 && pid != os.Getpid() {
				pids = append(pids, pid)
			}
		}
		return nil
	})
	return pids
}
