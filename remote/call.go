package remote

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// Step is one request to one record, and its outcome.
type Step struct {
	Name    string
	Request local.Request
	Date    local.Micros // the sender's idea of Redis's time, for a calendar window

	Reply local.Reply
	Err   error
	// Withheld means that a Take would have been granted, but was tied to one that was not.
	Withheld bool
	// Unwritten means that it is one of some tied takes which were refused, and so changed nothing.
	Unwritten bool

	finished bool    // whether it has its outcome, and is not to be sent again
	merged   []*Step // those that it stands for, if it is the link's own: see merge.go
}

// Ran reports whether Redis is known to have run the step. If Err is [ErrReplyLost], only
// Granted, Now and Stamp are set in its reply.
func (s *Step) Ran() bool { return s.Err == nil || errors.Is(s.Err, ErrReplyLost) }

// Unsent reports whether Redis is known not to have run the step, which may be sent again.
func (s *Step) Unsent() bool { return errors.Is(s.Err, ErrUnsent) }

func failSteps(steps []*Step, err error) {
	for _, step := range steps {
		step.Reply, step.Err = local.Reply{}, err
	}
}

// Call is steps that Redis runs in their order, at most once, with nothing between them.
// They must all be for one record, or for records that [Link.Together] accepts.
type Call struct {
	Steps []Step
	// Done is called once, when each step has its outcome. After a lost reply that is not
	// until the server is back. It must not block.
	Done func(*Call)

	state   atomic.Uint32
	flow    atomic.Pointer[flow] // the last that it waited in, if any
	retries uint8
	alone   bool // whether it must have a script call to itself, with no other key
}

// The states of a Call.
const (
	queued = iota
	taken
	withdrawn
)

// Withdraw keeps a call from being sent, and reports whether it was in time.
func (c *Call) Withdraw() bool { return c.state.CompareAndSwap(queued, withdrawn) }

// abort ends a call that has not been sent.
func (c *Call) abort(cause error) {
	for i := range c.Steps {
		if step := &c.Steps[i]; !step.finished {
			step.Reply, step.Err = local.Reply{}, unsent{cause}
		}
	}
	c.Done(c)
}

// Command is one call to the record script, which carries the steps of one or more calls.
type Command struct {
	Steps   []*Step
	Receipt Receipt
	Index   string // if not empty, quotas and calendars go without a TTL and are listed there

	// Err is the failure of the whole command, or nil. Exec sets it.
	Err error

	calls   []*Call
	claimed atomic.Bool
	sent    time.Duration
}

// Receipt is where the script notes what a command did. Key is empty if it should not.
type Receipt struct {
	Key  string
	Lane int   // has one command under way at a time
	Seq  int64 // rises with each
	Life time.Duration
}

// Claim reports whether the caller is the first to know the command's outcome, and so may
// write it to the steps. A reply that is late and a look at the receipt may both bring it.
func (c *Command) Claim() bool { return !c.claimed.Swap(true) }

// withhold marks the takes that were tied to one that was not granted. The script has
// written none of them.
func withhold(steps []*Step) {
	for start := 0; start < len(steps); {
		end, refused := start, false
		for ; end < len(steps); end++ {
			refused = refused || steps[end].Reply.Granted == 0
			if !steps[end].Request.WithNext {
				break
			}
		}
		for _, step := range steps[start:min(end+1, len(steps))] {
			step.Withheld, step.Unwritten = refused && step.Reply.Granted > 0, refused && end > start
		}
		start = end + 1
	}
}
