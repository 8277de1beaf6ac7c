package gate

import (
	"context"
	"errors"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// Outcome is what becomes of a request. Each protocol has a status for it.
type Outcome uint8

// The outcomes. Only Passed reaches the handler.
const (
	Broken      Outcome = iota // an error that is the program's fault
	Passed                     // within its limits
	Limited                    // over one of them
	Forbidden                  // on the deny list
	Invalid                    // rules.ErrAttribute
	Unavailable                // failing closed, the limiter is closed, or the plan could not be looked up
	Abandoned                  // its context has ended
)

var errNoPlan = errors.New("allot: the request's plan could not be looked up")

// Verdict is the answer to a request.
type Verdict struct {
	rules.Result
	Outcome Outcome
	Err     error

	release func()
}

// Done frees any slots that the request holds.
func (v *Verdict) Done() {
	v.Result.Done()
	if v.release != nil {
		v.release()
	}
}

func (v *Verdict) outcome() Outcome {
	switch {
	case v.Err == nil && v.Allowed:
		return Passed
	case errors.Is(v.Err, rules.ErrAttribute):
		return Invalid
	case errors.Is(v.Err, errNoPlan):
		return Unavailable
	case errors.Is(v.Err, context.Canceled), errors.Is(v.Err, context.DeadlineExceeded):
		return Abandoned
	case errors.Is(v.Err, allot.ErrClosed):
		return Unavailable
	case v.Err != nil:
		return Broken
	case v.Listing == rules.DenyListed:
		return Forbidden
	case v.Reason == allot.Unavailable:
		return Unavailable
	}
	return Limited
}

// RoundUp returns a wait in whole units, and at least one: zero would invite a retry
// that must fail.
func RoundUp(wait, unit time.Duration) int64 { return int64(max(wait-1, 0)/unit) + 1 }
