//go:build unix

package adapt

import (
	"syscall"
	"time"
)

// processTime is the CPU time that the process has used, if the system tells.
func processTime() (time.Duration, bool) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err == nil
}
