package allot

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// maxHoldID is the most bytes in the id of a hold.
const maxHoldID = 1024

// Hold takes the tokens of every check, or of none, under the caller's id for them, such as an
// order's. They are held until any node calls [Limiter.Commit] or [Limiter.Release], or until ttl
// has passed: then they come back, even if this process is gone. The checks may be of any kinds
// but [Distinct] and [Concurrency].
//
// Once an id has been allowed, repeats get that first answer and take nothing, even if the hold has
// ended: only Commit tells whether it still stood. A repeat with other checks is an error. An id
// that was denied may try again. An id has 1 to 1,024 bytes, is the same for all rules, and is
// remembered for a day after its hold has ended. A ttl is at most 30 days.
//
// Hold takes one round trip, or on a cluster three. While Redis is away it denies with the
// reason [Unavailable], whatever the rules' outage policies. After that, or an error of ctx,
// the tokens may be held all the same: repeat the call to find out, or release them.
func (l *Limiter) Hold(ctx context.Context, id string, ttl time.Duration, checks ...Check) (Decision, error) {
	if err := checkHoldID(id); err != nil {
		return Decision{}, err
	}
	if ttl <= 0 || ttl > local.LongestHold.Duration() {
		return Decision{}, fmt.Errorf("allot: the ttl of a hold must be above zero and at most 30 days, not %v", ttl)
	}
	items, err := l.readChecks(ctx, holding, checks, nil)
	if err != nil {
		return Decision{}, err
	}
	return newHoldCall(call{lim: l, ctx: ctx, mode: holding}, id, ttl, items).run()
}

// Commit makes a hold's tokens used for good. It returns [ErrNoHold] if the hold has run out of
// time, has been released or is unknown. It is safe to repeat.
//
// While Redis is away it returns [ErrUnavailable]. After that, or an error of ctx, the hold may
// or may not be committed: repeat the call to find out.
func (l *Limiter) Commit(ctx context.Context, id string) error {
	state, err := l.endHold(ctx, id, l.holds.Commit)
	switch {
	case err != nil || state == local.Committed:
		return err
	case state == local.Lapsed:
		return fmt.Errorf("%w: the time of %q has run out", ErrNoHold, id)
	case state == local.Released:
		return fmt.Errorf("%w: %q has been released", ErrNoHold, id)
	}
	return fmt.Errorf("%w: %q is unknown", ErrNoHold, id)
}

// Release gives a hold's tokens back, to the period that they came from. If the hold has been
// committed it gives nothing back, and returns [ErrNoHold]. Otherwise nil means that nothing is
// held under id, whether or not anything was. It is safe to repeat.
//
// While Redis is away it returns [ErrUnavailable], and the tokens come back at the end of the ttl
// unless the call is repeated.
func (l *Limiter) Release(ctx context.Context, id string) error {
	state, err := l.endHold(ctx, id, l.holds.Release)
	if state == local.Committed {
		return fmt.Errorf("%w: %q has been committed", ErrNoHold, id)
	}
	return err
}

func (l *Limiter) endHold(ctx context.Context, id string, end func(*remote.Budget, string) (local.HoldState, error)) (local.HoldState, error) {
	if err := cmp.Or(checkHoldID(id), l.usable(ctx)); err != nil {
		return local.NoHold, err
	}
	budget := remote.NewBudget(ctx, l.clock, l.clock.Now(), l.timeout)
	state, err := end(&budget, id)
	return state, changeError(ctx, err)
}

func checkHoldID(id string) error {
	if id == "" || len(id) > maxHoldID {
		return fmt.Errorf("allot: the id of a hold must have 1 to %d bytes, not %d", maxHoldID, len(id))
	}
	return nil
}
