//go:build !cgo

package nvml

import "errors"

var errNoCgo = errors.New("this memphase was built without cgo, which NVML needs")

// Library is a loaded NVML, which takes cgo.
type Library struct{}

// Open always fails in a build without cgo.
func Open() (*Library, error) { return nil, errNoCgo }

// Read always fails in a build without cgo.
func (*Library) Read() ([]GPU, error) { return nil, errNoCgo }

// Driver is empty in a build without cgo.
func (*Library) Driver() string { return "" }

// Close does nothing in a build without cgo.
func (*Library) Close() error { return nil }
