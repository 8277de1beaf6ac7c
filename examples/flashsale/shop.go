package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/rules"
)

const (
	item     = "console"
	eachUser = 2                      // the most units that one user may buy
	timeout  = 500 * time.Millisecond // for Redis

	longestName = 100 // of a user or an order
)

// door keeps the rush away from the till. Most requests end at the gate, in memory.
const door = `
rules:
  - {name: gate, limit: 2000/s}
  - {name: address, by: [ip], limit: 20/s}
  - {name: user, by: [user], limit: 10/s, missing: reject}
`

// order is one unit for one user. Its buyer names it, and so can repeat any request about it.
type order struct{ User, Name string }

// id is the order's name among all the holds of the fleet.
func (o order) id() string { return fmt.Sprintf("%q %q", o.User, o.Name) }

// answer is what a buyer is told.
type answer struct {
	status int
	text   string
}

var (
	held       = answer{http.StatusAccepted, "held"}
	bought     = answer{http.StatusCreated, "sold"}
	cancelled  = answer{http.StatusOK, "cancelled"}
	declined   = answer{http.StatusPaymentRequired, "payment failed"}
	notHeld    = answer{http.StatusNotFound, "no unit is held for this order"}
	tooLate    = answer{http.StatusForbidden, "already sold"}
	overCap    = answer{http.StatusConflict, "no more for this user"}
	allInCarts = answer{http.StatusLocked, "the last units are in other carts"}
	soldOut    = answer{http.StatusGone, "sold out"}
	tooLong    = answer{http.StatusBadRequest, "the name is too long"}
	tryAgain   = answer{http.StatusServiceUnavailable, "try again"}
)

type shop struct {
	lim     *allot.Limiter
	stock   *allot.Rule
	perUser *allot.Rule
	ttl     time.Duration // to pay in
	books   *books
}

func newShop(lim *allot.Limiter, units int64, ttl time.Duration, b *books) (*shop, error) {
	// A quota is never leased and fails closed, so neither a crash nor an outage oversells it.
	// Should Redis and every instance forget the sale, the books know.
	until := time.Now().Add(24 * time.Hour)
	stock, err1 := lim.Rule("stock", allot.Quota(units, until), allot.Restore(b.unitsGone))
	perUser, err2 := lim.Rule("bought", allot.Quota(eachUser, until), allot.Restore(b.unitsOf))
	return &shop{lim, stock, perUser, ttl, b}, errors.Join(err1, err2)
}

// userOf stands in for authentication.
func userOf(r *http.Request) string { return r.Header.Get("X-User") }

// handler serves the shop, behind a proxy on the same machine.
func (s *shop) handler() (http.Handler, error) {
	config, err := rules.Parse("door", []byte(door))
	if err != nil {
		return nil, err
	}
	set, err := rules.New(s.lim, config)
	if err != nil {
		return nil, err
	}
	limit := httplimit.ForRules(set, httplimit.WithAttribute("user", userOf),
		httplimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8")))
	mux := http.NewServeMux()
	for pattern, act := range map[string]func(*http.Request, order) answer{
		"PUT /orders/{name}": s.place, "POST /orders/{name}/payment": s.pay, "DELETE /orders/{name}": s.cancel,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			o, a := order{userOf(r), r.PathValue("name")}, tooLong
			if max(len(o.User), len(o.Name)) <= longestName {
				a = act(r, o)
			}
			w.WriteHeader(a.status)
			fmt.Fprintln(w, a.text)
		})
	}
	return limit(mux), nil
}

// place holds a unit, and a place under the user's cap: both or neither.
func (s *shop) place(r *http.Request, o order) answer {
	d, _ := s.lim.Hold(r.Context(), o.id(), s.ttl, allot.Check{Rule: s.stock, Key: item}, allot.Check{Rule: s.perUser, Key: o.User})
	switch {
	case d.Allowed:
		return held
	case d.Reason != allot.Exhausted && d.Reason != allot.Ended:
		return tryAgain
	case d.Rule == s.perUser:
		return overCap
	case d.RetryAfter != allot.Never:
		return allInCarts
	}
	return soldOut
}

func (s *shop) cancel(r *http.Request, o order) answer {
	switch err := s.lim.Release(r.Context(), o.id()); {
	case err == nil:
		return cancelled
	case errors.Is(err, allot.ErrNoHold):
		return tooLate
	}
	return tryAgain
}

// pay writes the order down before it commits, so that any instance can finish it if this one dies.
func (s *shop) pay(r *http.Request, o order) answer {
	if !authorize(r.URL.Query().Get("card")) {
		return declined
	}
	if err := s.books.write(o, authorized); err != nil {
		slog.ErrorContext(r.Context(), "the journal cannot be written", "cause", err)
		return tryAgain
	}
	return s.finish(r.Context(), o)
}

// authorize stands in for a payment provider, which takes only the card "good". A real shop would
// collect the money once the order is sold, and let it go if that is void.
func authorize(card string) bool { return card == "good" }

// finish commits an order whose payment is authorized, and writes down how that has ended.
func (s *shop) finish(ctx context.Context, o order) answer {
	outcome, state := bought, sold
	switch err := s.lim.Commit(ctx, o.id()); {
	case errors.Is(err, allot.ErrNoHold):
		outcome, state = notHeld, void
	case err != nil:
		return tryAgain
	}
	if s.books.write(o, state) != nil {
		return tryAgain
	}
	return outcome
}

// finishLeftovers finishes, once a second until ctx ends, the orders that a crash or an outage has
// cut short. It does no harm to one that is still under way.
func (s *shop) finishLeftovers(ctx context.Context) {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		orders, err := s.books.unfinished()
		if err != nil {
			slog.ErrorContext(ctx, "the journals cannot be read", "cause", err)
		}
		for _, o := range orders {
			s.finish(ctx, o)
		}
	}
}
