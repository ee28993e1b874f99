package testenv

import (
	"testing"
	"time"
)

// Eventually polls for a condition that gives no notice. Its limit only turns a hang into a failure.
func Eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}
