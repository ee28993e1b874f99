// Package examples holds small jobs that leak, for "memphase demo" and for tests.
//
// None of them knows of memphase. Each takes --steps N, and --fixed to run
// without its leak. The line that allocates the leak ends in a "# leaks" comment,
// and the last line of output is "leaked N bytes per step".
package examples

import "embed"

// Jobs holds leak_torch.py, which needs PyTorch, and leak_stdlib.py, which
// needs only Python.
//
//go:embed leak_torch.py leak_stdlib.py
var Jobs embed.FS
