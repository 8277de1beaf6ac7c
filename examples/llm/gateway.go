package main

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/allot/allot"
)

// The priorities of calls.
const (
	batch       = -1
	interactive = 1
)

// call is a tenant's request to the model.
type call struct {
	tenant   string
	priority int
	prompt   int64 // tokens
	// reply calls the model, and yields the size of each chunk as it streams, or an error.
	reply iter.Seq2[int64, error]
}

// errCutOff means that a reply was cut short, because its tenant's allowance is spent.
var errCutOff = errors.New("the allowance is spent")

type gateway struct {
	lim              *allot.Limiter
	requests, tokens *allot.Rule // the provider's limits, which all tenants share
	slots, allowance *allot.Rule // each tenant's own: calls at a time, and tokens of replies
	weights          map[string]int64
}

func newGateway(lim *allot.Limiter) (*gateway, error) {
	requests, err1 := lim.Rule("requests", allot.TokenBucket(500, time.Minute))
	tokens, err2 := lim.Rule("tokens", allot.TokenBucket(60_000, time.Minute))
	slots, err3 := lim.Rule("slots", allot.Concurrency(2))
	allowance, err4 := lim.Rule("allowance", allot.TokenBucket(1000, 30*24*time.Hour))
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	return &gateway{lim, requests, tokens, slots, allowance, map[string]int64{"acme": 3}}, nil
}

// complete waits for the call's turn, makes it, and returns how many tokens of the reply it passed on.
func (g *gateway) complete(ctx context.Context, c call) (sent int64, err error) {
	shared := func(rule *allot.Rule, n int64) allot.Check {
		return allot.Check{Rule: rule, N: n, Priority: c.priority, Tenant: c.tenant, Weight: g.weights[c.tenant]}
	}
	turn, err := g.lim.WaitReserve(ctx, shared(g.requests, 1), shared(g.tokens, c.prompt), allot.Check{Rule: g.slots, Key: c.tenant})
	if err != nil {
		return 0, err
	}

	// Settle and Charge go ahead even if ctx has ended, or once Redis is back.
	warn := func(err error) {
		if err != nil {
			slog.WarnContext(ctx, "usage not corrected", "cause", err)
		}
	}
	defer func() { warn(turn.Settle(ctx, g.slots, 0)) }() // frees the slot, even in a panic

	for chunk, err := range c.reply {
		if err != nil {
			if sent == 0 { // the provider counts the request, but not its prompt
				warn(turn.Settle(ctx, g.tokens, 0))
			}
			return sent, err
		}
		warn(turn.Charge(ctx, g.tokens, chunk)) // the provider has counted it, whatever is left
		granted, _, err := g.allowance.AllowUpTo(ctx, c.tenant, chunk)
		sent += granted
		if err != nil {
			return sent, err
		}
		if granted < chunk {
			return sent, errCutOff
		}
	}
	return sent, nil
}
