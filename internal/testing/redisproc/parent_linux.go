package redisproc

import (
	"os/exec"
	"runtime"
	"syscall"
)

// tieToParent has the kernel kill cmd if this process dies, by a panic or a
// test timeout say. The kernel watches the thread that starts cmd, so the
// calling goroutine keeps its thread, and must live as long as cmd does.
func tieToParent(cmd *exec.Cmd) {
	runtime.LockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
