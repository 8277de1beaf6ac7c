//go:build !linux

package redistest

import "os/exec"

// tieToParent needs Linux's parent-death signal. Elsewhere only the test's
// cleanup ends the server.
func tieToParent(*exec.Cmd) {}
