//go:build !unix

package redistest

import (
	"os"
	"testing"
)

func suspend(tb testing.TB, _ *os.Process, _ bool) {
	tb.Skip("freezing a server needs SIGSTOP")
}
