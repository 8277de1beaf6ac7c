package fleet

import (
	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/node"
)

// A parent and a child take turns, in gob, on the child's standard input and
// output:
//
//	parent: assignment
//	child:  status, once it is connected
//	parent: the time.Time at which the load starts
//	child:  status, once the load is over
//
// The child leaves as soon as its input closes, so it never outlives its parent.

// assignment goes through the pipe because other users can read a command
// line, and the URL may hold a password.
type assignment struct {
	Number int // from 1, for the log
	URL    string
	Ledger string // a path
	Config node.Config
	Outage cable.Outage
}

type status struct {
	Failure string // empty on success
}
