package httplimit

import (
	"cmp"
	"context"
	"errors"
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
// is too soon. A Transport is safe for concurrent use, and must not be copied or changed
// after the first.
type Transport struct {
	// Rule sets the pace, and is required. A LeakyBucket spaces requests evenly; its
	// queue needs room for all the fleet's callers.
	Rule *allot.Rule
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
	if err := t.wait(req.Context(), key); err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	resp, err := t.base().RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if length := min(requestedPause(resp), cmp.Or(t.MaxBlock, time.Hour)); length > 0 {
		t.pause(req.Context(), key, time.Now().Add(length))
	}
	return resp, nil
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

// wait returns when it is the request's turn. A booked turn stands through a later
// block, so a request that has waited looks for one, and then queues again.
func (t *Transport) wait(ctx context.Context, key string) error {
	if t.Rule == nil {
		return errors.New("httplimit: the Transport has no Rule")
	}
	for start := time.Now(); ; {
		if err := t.pauses.wait(ctx, key); err != nil {
			return err
		}
		if err := t.Rule.Wait(ctx, key); err != nil || time.Since(start) < briefWait {
			return err
		}
		if d, err := t.Rule.Peek(ctx, key); err != nil || d.Reason != allot.Blocked && t.pauses.left(key) <= 0 {
			return err
		}
	}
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
