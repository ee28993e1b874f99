package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const memleakProgram = "/usr/sbin/memleak-bpfcc"

// missing says why an arm cannot run on this machine, or returns nil.
func missing(a arm) (err error) {
	switch a {
	case heaptrack:
		_, err = findHeaptrack()
	case memleak:
		if _, err = os.Stat(memleakProgram); err != nil {
			return errors.New("install Debian's bpfcc-tools")
		}
		_, err = provisioned("linux-headers")
	default:
	}
	return err
}

func findHeaptrack() (string, error) {
	for _, pattern := range []string{"/usr/lib/heaptrack", "/usr/lib/*/heaptrack"} {
		if found, _ := filepath.Glob(pattern + "/libheaptrack_inject.so"); found != nil { // The patterns are sound.
			return found[0], nil
		}
	}
	return "", errors.New("install Debian's heaptrack")
}

// underMemleak keeps bcc's memleak attached during some work.
func underMemleak(ctx context.Context, w *worker, do work) error {
	headers, err := provisioned("linux-headers")
	if err != nil {
		return err
	}
	// It first prints a report when its probes have been on for a second.
	cmd := exec.CommandContext(ctx, "/usr/bin/python3", "-u", memleakProgram, "--pid", strconv.Itoa(w.pid()), "--top", "0", "1")
	cmd.Env = append(os.Environ(), "BCC_KERNEL_SOURCE="+headers)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	stop := func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It was killed.
	}
	for lines := bufio.NewScanner(stdout); !strings.Contains(lines.Text(), "outstanding allocations"); {
		if !lines.Scan() {
			stop()
			return fmt.Errorf("it ended before it was ready:\n%s", &stderr)
		}
	}
	defer stop()
	go func() { _, _ = io.Copy(io.Discard, stdout) }()
	return do.run()
}
