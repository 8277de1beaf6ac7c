package hold

import (
	"context"
	"errors"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// An attempt has its id to itself until its caller's timeout, and for longestAttempt at most.
	// A repeat can then take over, since the attempt's node may have died.
	longestAttempt = 750 * time.Millisecond

	// maxAttempts is how many a node has open at once. Each needs three round trips in one timeout,
	// so in a rush many more would all run out of time together.
	maxAttempts = 64

	// shortestPoll is how soon a repeat first asks whether the attempt ahead of it has an answer.
	shortestPoll = 500 * time.Microsecond
)

var errStillOpening = errors.New("another call with the same id has no answer yet")

// Attempt is one call's try at taking the tokens of an id.
type Attempt struct {
	keeper     *Keeper
	id, ticket string
	ttl        local.Micros  // of the hold that it asks for
	ends       time.Duration // once it is open
}

// NewAttempt returns an attempt that has not been opened.
func (k *Keeper) NewAttempt(id string, ttl time.Duration) Attempt {
	return Attempt{keeper: k, id: remote.Text(id), ticket: k.NewID(), ttl: local.Ceil(ttl)}
}

// Record names the record of the attempt's id in Redis.
func (a *Attempt) Record() string { return a.keeper.Space.Hold(a.id) }

// AwaitTurn waits, for half the timeout at most, until the node has room for another attempt. Unless
// it returns an error, done must be called.
func (k *Keeper) AwaitTurn(b *remote.Budget) (done func(), err error) {
	done = func() { k.attempts.Release(1) }
	if k.attempts.TryAcquire(1) {
		return done, nil
	}
	ctx, cancel := context.WithTimeout(b.Context(), b.Left()-k.Timeout/2)
	defer cancel()
	return done, k.attempts.Acquire(ctx, 1)
}

// Open gives the attempt its id, and returns nil. If another has had that, or has it now, it
// returns the other's answer. A refusal counts only if it came after Open was called.
func (a *Attempt) Open(b *remote.Budget) (first *Answer, err error) {
	k, op := a.keeper, local.OpenHold
	for began := k.Clock.Now(); ; {
		life := min(max(b.Left(), shortestPoll), longestAttempt)
		a.ends = k.Clock.Now() + life
		reply, err := k.send(a.id, op, local.HoldArgs{Ticket: a.ticket, For: local.Ceil(life)})(b)
		switch {
		case err != nil:
			return nil, err
		case reply.Granted > 0:
			return nil, nil
		case reply.Text != "":
			return decodeAnswer(reply.Text)
		case b.Left() == 0:
			return nil, errStillOpening
		case reply.Hold != local.Opening:
			op = local.OpenHold
		case b.Pause(min(max((k.Clock.Now()-began)/4, shortestPoll), reply.TTL.Duration())):
			op = local.CheckHold
		default:
			return nil, b.Context().Err()
		}
	}
}

// PartArgs returns the arguments of the Take for one of the checks of an open attempt. Its part is
// due before the attempt ends: should the node die, a repeat must not be denied for those tokens.
func (a *Attempt) PartArgs(check int) *local.HoldArgs {
	left := max(a.ends-a.keeper.Clock.Now(), 0)
	return &local.HoldArgs{Ticket: partTicket(a.ticket, check, a.id), For: local.Ceil(left * 3 / 4)}
}

// TiedPartArgs is PartArgs for a Take that is tied to [Attempt.TakeHold].
func (a *Attempt) TiedPartArgs(check int) *local.HoldArgs {
	return &local.HoldArgs{Ticket: partTicket(a.ticket, check, a.id), For: a.ttl}
}

// TakeHold returns the request that makes a hold of the takes which are tied to it, with no Open
// before. The answer has no results yet, and the parts no stamps.
func (a *Attempt) TakeHold(answer *Answer, parts []Part) *local.Request {
	return &local.Request{Op: local.TakeHold, Limit: local.HoldLimit, Hold: new(a.grantArgs(answer, parts))}
}

// FirstAnswer reads the reply to a TakeHold that has found its id in use. It returns nil if that is
// by an attempt without an answer yet.
func FirstAnswer(reply *local.Reply) (*Answer, error) {
	if reply.Hold == local.Opening {
		return nil, nil
	}
	return decodeAnswer(reply.Text)
}

func (a *Attempt) grantArgs(answer *Answer, parts []Part) local.HoldArgs {
	date := a.keeper.Clock.Read().Date
	args := local.HoldArgs{Ticket: a.ticket, For: a.ttl, Answer: answer.encode(), Parts: encodeParts(parts, a.keeper.Space, date)}
	for _, part := range parts {
		args.TokenLife = max(args.TokenLife, tokenLife(part.Limit, date))
	}
	return args
}

// tokenLife is no less than the time for which tokens that are taken at some date count.
func tokenLife(l *local.Limit, date local.Micros) local.Micros {
	switch {
	case l.Kind == local.Quota:
		return max(l.Until+local.QuotaGrace-date, 0)
	case l.Kind.IsBucket():
		return l.Refill(max(l.Burst, l.MaxCost()))
	}
	return min(2*l.Per, local.Century) // a calendar's periods are only about Per long
}

// Grant makes an open attempt a hold of some parts. It reports false if the attempt has lost its id
// meanwhile. After an error, either may be so.
func (a *Attempt) Grant(b *remote.Budget, answer *Answer, parts []Part) (granted bool, err error) {
	k := a.keeper
	reply, err := k.send(a.id, local.GrantHold, a.grantArgs(answer, parts))(b)
	if err != nil || reply.Granted == 0 {
		return false, err
	}
	for _, part := range parts { // this only spares a later CheckHold
		k.Records.SendToTokens(part.Target, part.Request(local.DeferPart, reply.TTL))
	}
	return true, nil
}

// Refuse frees the id, and leaves an answer for the repeats that are waiting, unless that is nil.
func (a *Attempt) Refuse(answer *Answer) {
	args := local.HoldArgs{Ticket: a.ticket, Answer: answer.encode()}
	a.keeper.send(a.id, local.RefuseHold, args) // failing that, the attempt runs out of time
}
