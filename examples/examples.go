// Package examples holds small jobs for "memphase demo", the docs and the tests.
// None of them knows of memphase, and each says at its top what it shows.
//
// The leak_*.py jobs take --steps N, and --fixed to run without their leak. The
// line that allocates the leak ends in a "# leaks" comment, and the last line of
// output is "leaked N bytes per step".
//
// The incident_*.py and fault_*.py jobs each have a fault, which --fixed removes,
// and the healthy_*.py jobs only look as if they had. All take --seed N, to vary
// their sizes and timing, and --late SECONDS or --after FILE, to run healthy steps
// first. Some need a GPU or a cgroup of a certain size: test/accuracy lists that,
// and the verdict that each must get.
package examples

import "embed"

// Jobs holds leak_torch.py, which needs PyTorch, and leak_stdlib.py, which
// needs only Python.
//
//go:embed leak_torch.py leak_stdlib.py
var Jobs embed.FS
