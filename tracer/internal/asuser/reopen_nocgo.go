//go:build !cgo

package asuser

import "os"

// Without C, no code runs before the runtime has made threads.
func (user) reopen(_, _ *os.File) (*os.File, Stat, error) { return nil, Stat{}, os.ErrPermission }
