//go:build !linux

package redisproc

import "os/exec"

// tieToParent needs Linux's parent-death signal. Elsewhere only Kill
// ends the server.
func tieToParent(*exec.Cmd) {}
