//go:build long

package e2e_test

// long adds the cases that repeat others with a small difference.
const long = true
