//go:build unix

package main

import (
	"syscall"
	"time"
)

// freeze suspends the server, or resumes it. Connections stay open meanwhile.
func (s *server) freeze(frozen bool) error {
	if frozen {
		return s.Process.Signal(syscall.SIGSTOP)
	}
	return s.Process.Signal(syscall.SIGCONT)
}

// processCPU is the time that this process has run for, on all cores.
func processCPU() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
