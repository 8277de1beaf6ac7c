package hold

import (
	"errors"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// An attempt has its id to itself for half the timeout, and longestAttempt at most. A repeat
	// that finds the attempt of a node that has died then still has time for its own.
	longestAttempt = 500 * time.Millisecond

	// shortestPoll is how soon a repeat first asks whether the attempt ahead of it has an answer.
	shortestPoll = 500 * time.Microsecond
)

var errStillOpening = errors.New("another call with the same id has no answer yet")

// Attempt is one call's try at taking the tokens of an id.
type Attempt struct {
	keeper     *Keeper
	id, ticket string
	life       local.Micros
}

// NewAttempt returns an attempt that has not been opened.
func (k *Keeper) NewAttempt(id string) Attempt {
	return Attempt{k, remote.Text(id), k.NewID(), local.Ceil(min(k.Timeout/2, longestAttempt))}
}

// Open gives the attempt its id, and returns nil. If another has had that, or has it now, it
// returns the other's answer. A refusal counts only if it came after Open was called.
func (a *Attempt) Open(b *remote.Budget) (first *Answer, err error) {
	k, op := a.keeper, local.OpenHold
	for began := k.Clock.Now(); ; {
		reply, err := k.send(a.id, op, local.HoldArgs{Ticket: a.ticket, For: a.life})(b)
		switch {
		case err != nil:
			return nil, err
		case reply.Granted > 0:
			return nil, nil
		case reply.Text != "":
			return decodeAnswer(reply.Text)
		case b.IsOver():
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

// PartArgs returns the arguments of the Take for one of the attempt's checks. Its part is due
// before the attempt ends: should the node die, a repeat must not be denied for those tokens.
func (a *Attempt) PartArgs(check int) *local.HoldArgs {
	return &local.HoldArgs{Ticket: partTicket(a.ticket, check, a.id), For: a.life / 2}
}

// Grant makes the attempt a hold of some parts, whose tokens will count for as long as matters.
// It reports false if the attempt has lost its id meanwhile. After an error, either may be so.
func (a *Attempt) Grant(b *remote.Budget, ttl time.Duration, answer *Answer, parts []Part, matters local.Micros) (granted bool, err error) {
	k := a.keeper
	reply, err := k.send(a.id, local.GrantHold, local.HoldArgs{
		Ticket: a.ticket, For: local.Ceil(ttl), Answer: answer.encode(), Parts: encodeParts(parts, k.Space), Matters: matters,
	})(b)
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
	args := local.HoldArgs{Ticket: a.ticket}
	if answer != nil {
		args.Answer = answer.encode()
	}
	a.keeper.send(a.id, local.RefuseHold, args) // failing that, the attempt runs out of time
}
