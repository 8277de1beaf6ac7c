//go:build unix

package redistest

import (
	"os"
	"syscall"
	"testing"
)

func suspend(tb testing.TB, p *os.Process, frozen bool) {
	signal := syscall.SIGCONT
	if frozen {
		signal = syscall.SIGSTOP
	}
	if err := p.Signal(signal); err != nil {
		tb.Errorf("redistest: sending %v: %v", signal, err)
	}
}
