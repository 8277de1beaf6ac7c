// Package hold is a node's side of holds: it opens and ends them, and frees the tokens of those
// that nobody has ended. local/hold.go explains the protocol.
package hold

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Records is the way to the records, in Redis or in memory.
type Records interface {
	// SendToHold sends a request to the record of an id, which is given as its [remote.Text].
	SendToHold(id string, q local.Request) Call
	// SendToTokens sends one about the parts of a record of tokens, after any earlier ones.
	SendToTokens(target local.Target, q local.Request) Call
	// Refunded is told of each part that has been.
	Refunded(part *Part)
}

// Call waits for the reply to a request. The request goes ahead if nobody does.
type Call func(*remote.Budget) (local.Reply, error)

// Config is what a Keeper works with.
type Config struct {
	Records Records
	Space   remote.Space
	Clock   *clock.Clock
	Timeout time.Duration
	NewID   func() string
	// MaxWatched is the most records whose parts are looked at when they fall due. Those of
	// others are when a request meets them.
	MaxWatched int
}

// Keeper is a node's dealings with holds. It is safe for concurrent use.
type Keeper struct {
	Config
	attempts *semaphore.Weighted
	watches  watches
}

// NewKeeper returns a keeper, which must be stopped.
func NewKeeper(c Config) *Keeper {
	return &Keeper{Config: c, attempts: semaphore.NewWeighted(maxAttempts)}
}

func (k *Keeper) budget() remote.Budget {
	return remote.NewBudget(context.Background(), k.Clock, k.Clock.Now(), k.Timeout)
}

func (k *Keeper) send(id string, op local.Op, args local.HoldArgs) Call {
	return k.Records.SendToHold(id, local.Request{Op: op, Limit: local.HoldLimit, Hold: &args})
}

// IsUnused reports whether an id has no hold, and no attempt under way.
func (k *Keeper) IsUnused(b *remote.Budget, id string) (bool, error) {
	reply, err := k.send(remote.Text(id), local.CheckHold, local.HoldArgs{})(b)
	return reply.Hold == local.NoHold || reply.Hold == local.Refused, err
}

// Commit ends a hold so that its tokens stay used, unless it has ended. It returns how it has.
func (k *Keeper) Commit(b *remote.Budget, id string) (local.HoldState, error) {
	return k.end(b, remote.Text(id), local.CommitHold)
}

// Release is Commit for giving the tokens back.
func (k *Keeper) Release(b *remote.Budget, id string) (local.HoldState, error) {
	return k.end(b, remote.Text(id), local.ReleaseHold)
}

// end ends a hold, and then its parts, so that the caller's next request finds that done. Should
// it not be, the outcome stands all the same: the parts follow when they are due.
func (k *Keeper) end(b *remote.Budget, id string, op local.Op) (local.HoldState, error) {
	reply, err := k.send(id, op, local.HoldArgs{})(b)
	if err != nil || reply.Text == "" {
		return reply.Hold, err
	}
	parts, err := decodeParts(reply.Text, id, k.Space)
	if err != nil {
		return local.NoHold, err
	}
	outcomes := make([]outcome, len(parts))
	for i, part := range parts {
		outcomes[i] = outcome{part, reply.Hold, 0}
	}
	if k.settle(b, outcomes) == nil && reply.Hold == local.Committed {
		k.send(id, local.CloseHold, local.HoldArgs{})
	}
	return reply.Hold, nil
}

// outcome is a part, and the state of its hold.
type outcome struct {
	Part
	state local.HoldState
	dueIn local.Micros // if that is not final
}

func (o *outcome) op() local.Op {
	switch o.state {
	case local.Committed:
		return local.KeepPart
	case local.Opening, local.Held:
		return local.DeferPart
	default:
		return local.Refund
	}
}

// settle tells each part's record of its outcome.
func (k *Keeper) settle(b *remote.Budget, outcomes []outcome) (err error) {
	calls := make([]Call, len(outcomes))
	for i, o := range outcomes {
		calls[i] = k.Records.SendToTokens(o.Target, o.Request(o.op(), o.dueIn))
	}
	for i, o := range outcomes {
		reply, failure := calls[i](b)
		if failure == nil && reply.Hold == local.Held && o.op() == local.Refund {
			k.Records.Refunded(&o.Part)
		}
		err = cmp.Or(err, failure)
	}
	return err
}
