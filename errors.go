package allot

import (
	"errors"
	"fmt"

	"github.com/allot/allot/internal/waitq"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Errors, to be tested for with [errors.Is].
var (
	// ErrCost means a cost below 1.
	ErrCost = errors.New("allot: the cost must be at least 1")
	// ErrKind means a call or a limit that does not fit the rule's kind.
	ErrKind = errors.New("allot: wrong kind of limit")
	// ErrQueueFull means that a [LeakyBucket] has no room for another waiter.
	ErrQueueFull = waitq.ErrQueueFull
	// ErrClosed means that the limiter has been closed.
	ErrClosed = errors.New("allot: the limiter is closed")
	// ErrUnavailable means that Redis was needed and did not answer. Decisions
	// never return it: they follow the rule's [OutagePolicy].
	ErrUnavailable = errors.New("allot: Redis is unavailable")
	// ErrNoHold means that nothing is held under an id: there never was a hold, or it has ended in
	// another way than the call asks for.
	ErrNoHold = errors.New("allot: there is no such hold")
	// ErrTooManyBlocks means that [Rule.Block] has no room for another key.
	ErrTooManyBlocks = fmt.Errorf("allot: %d keys are blocked already, which is the most that a fleet can have", local.MaxBlocks)
	// ErrEvicts, from [Limiter.Ping], means that Redis works but may delete any key when it
	// runs short of memory, even a quota's: its maxmemory-policy is allkeys-*, or is volatile-*
	// while its ACL refuses PERSIST.
	ErrEvicts = remote.ErrEvicts
)

// DeniedError is what [Rule.Wait] and [Limiter.WaitReserve] return when waiting would not help:
// the cost is too large, the quota is gone, or Redis is away and the rule fails closed.
type DeniedError struct {
	Decision Decision
}

// Error implements error.
func (e *DeniedError) Error() string {
	return fmt.Sprintf("allot: rule %q denied the request: %v", e.Decision.Rule.Name(), e.Decision.Reason)
}

// Is matches [ErrUnavailable] if that is the reason.
func (e *DeniedError) Is(target error) bool {
	return target == ErrUnavailable && e.Decision.Reason == Unavailable
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }
