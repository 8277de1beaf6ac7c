package httplimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/allot/allot"
)

// Transport is an [http.RoundTripper] that paces requests to each host across the
// fleet. When a host asks for a pause, the whole fleet leaves it alone for that long: by
// Retry-After on a 429, 403 or 5xx, or by the reset time in its rate limit headers. The
// response is returned, not retried.
//
// A request fails with the errors of [allot.Rule.Wait], and so at once if its deadline
// is too soon. While Redis is away, the rules' outage policies apply. A Transport is safe
// for concurrent use, and must not be copied or changed after the first.
type Transport struct {
	// Rule sets the pace, and is required. A LeakyBucket spaces requests evenly; its
	// queue needs room for all the fleet's callers.
	Rule *allot.Rule
	// Cost is the tokens that a request takes of Rule. Nil means 1. One that costs 0 waits only
	// for a pause to end, and for its slot.
	Cost func(*http.Request) int64
	// Concurrency, if set, is an [allot.Concurrency] rule for the requests in flight to each key.
	// A request takes its slot and its tokens together. It holds the slot until the response's
	// body is closed or read to its end, or the round trip fails.
	Concurrency *allot.Rule
	// Base sends the requests. Nil means [http.DefaultTransport].
	Base http.RoundTripper
	// Key says which requests share a pace. Nil means those to one host: its name in
	// lower case, with the port unless that is the scheme's own.
	Key func(*http.Request) string
	// MaxBlock is the longest pause that is honoured in full. Zero means an hour.
	MaxBlock time.Duration

	pauses pauses
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	key := t.key(req)
	turn, err := t.wait(req.Context(), key, t.cost(req))
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	release := func() { _ = turn.Settle(context.Background(), t.Concurrency, 0) } // one that fails is repeated
	bodyHasSlot := false
	defer func() {
		if !bodyHasSlot {
			release()
		}
	}()
	resp, err := t.base().RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if length := min(requestedPause(resp), cmp.Or(t.MaxBlock, time.Hour)); length > 0 {
		t.pause(req.Context(), key, time.Now().Add(length))
	}
	if turn != nil && resp.Body != nil && resp.Body != http.NoBody {
		resp.Body, bodyHasSlot = releaseAtEnd(resp.Body, release), true
	}
	return resp, nil
}

func (t *Transport) cost(req *http.Request) int64 {
	if t.Cost == nil {
		return 1
	}
	return t.Cost(req)
}

// pause blocks key, and waits for that while ctx lasts, so that the caller's next request
// meets the block.
func (t *Transport) pause(ctx context.Context, key string, until time.Time) {
	blocked := make(chan struct{})
	go func() {
		defer close(blocked)
		t.block(context.WithoutCancel(ctx), key, until, false)
	}()
	select {
	case <-blocked:
	case <-ctx.Done():
	}
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func (t *Transport) key(req *http.Request) string {
	if t.Key != nil {
		return t.Key(req)
	}
	return hostKey(req.URL)
}

func hostKey(u *url.URL) string {
	host, port := strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")), u.Port()
	if port == "" || port == "80" && u.Scheme == "http" || port == "443" && u.Scheme == "https" {
		return host
	}
	return net.JoinHostPort(host, port)
}

// briefWait is how long a request may wait and still be sent without a look for a new block.
const briefWait = 10 * time.Millisecond

// wait returns when it is the request's turn, with a reservation if it has a slot. A booked turn
// stands through a later block, and a request that costs nothing does not meet one. So those
// look for a block, and then queue again.
func (t *Transport) wait(ctx context.Context, key string, cost int64) (*allot.Reservation, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	for start := time.Now(); ; {
		if err := t.pauses.wait(ctx, key); err != nil {
			return nil, err
		}
		turn, err := t.take(ctx, key, cost)
		if err != nil {
			return nil, err
		}
		var d allot.Decision
		if mayBeBooked := turn == nil && time.Since(start) >= briefWait; mayBeBooked || cost == 0 {
			d, err = t.Rule.Peek(ctx, key)
		}
		if err == nil && d.Reason != allot.Blocked && t.pauses.left(key) <= 0 {
			return turn, nil
		}
		_ = turn.Cancel(ctx) // it goes ahead either way
		if err == nil && cost == 0 && d.Reason == allot.Blocked {
			err = sitOut(ctx, d.RetryAfter)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (t *Transport) check() error {
	if t.Rule == nil {
		return errors.New("httplimit: the Transport has no Rule")
	}
	if r := t.Concurrency; r != nil && r.Limit().Kind() != allot.KindConcurrency && r.Limit().Kind() != allot.KindUnlimited {
		return fmt.Errorf("%w: the Transport's Concurrency is rule %q, which has no slots", allot.ErrKind, r.Name())
	}
	return nil
}

// take waits for a request's tokens, and for its slot if it needs one.
func (t *Transport) take(ctx context.Context, key string, cost int64) (turn *allot.Reservation, err error) {
	switch {
	case t.Concurrency != nil:
		checks := []allot.Check{{Rule: t.Concurrency, Key: key}}
		if cost != 0 {
			checks = append(checks, allot.Check{Rule: t.Rule, Key: key, N: cost})
		}
		return t.Concurrency.Limiter().WaitReserve(ctx, checks...)
	case cost != 0:
		err = t.Rule.WaitN(ctx, key, cost)
	}
	return nil, err
}

const (
	recheckAfter = 500 * time.Millisecond // less than a Retry-After of one second
	blockSlack   = 100 * time.Millisecond // by which a block may fall short and be left alone
)

// block sees to it that key is blocked at least until the given time.
//
// Block replaces any earlier block, and looking first leaves a race: A looks, B looks,
// A blocks for a minute, B for a second. So whoever blocks looks again shortly, and
// restores a block that has been cut short, though not one that Reset has lifted.
func (t *Transport) block(ctx context.Context, key string, until time.Time, again bool) {
	left := time.Until(until)
	d, err := t.Rule.Peek(ctx, key)
	switch blocked := d.Reason == allot.Blocked; {
	case left <= 0, blocked && d.RetryAfter >= left-blockSlack, again && !blocked:
	case err != nil || t.Rule.Block(ctx, key, left) != nil:
		t.pauses.add(key, until)
	default:
		time.AfterFunc(recheckAfter, func() { t.block(ctx, key, until, true) })
	}
}
