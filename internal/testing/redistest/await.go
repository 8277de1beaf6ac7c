package redistest

import (
	"testing"
	"time"
)

// patience is far longer than any server needs, on a busy machine too.
const patience = 45 * time.Second

// Await polls until done reports true, and fails the test if it never does.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			tb.Fatalf("waited %v for %s", patience, what)
		}
	}
}
