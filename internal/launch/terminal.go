package launch

import "github.com/prometheus/procfs"

// inForeground reports whether this process has a terminal and may read it.
func inForeground() bool {
	self, err := procfs.Self()
	if err != nil {
		return false
	}
	stat, err := self.Stat()
	return err == nil && stat.TPGID == stat.PGRP
}
