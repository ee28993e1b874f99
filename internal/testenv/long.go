//go:build long

package testenv

// long is set if what only make test-long installs can be relied on.
const long = true
