package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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
)

// door keeps the rush away from the till. Most requests end at the gate, in memory.
const door = `
rules:
  - {name: gate, limit: 1000/s}
  - {name: address, by: [ip], limit: 20/s}
  - {name: user, by: [user], limit: 5/s, missing: reject}
`

// The states of an order, as the journal has them. An order's last line tells what has
// become of its unit, even if the instance was killed.
const (
	asking   = "asking"   // Redis may or may not have taken a unit
	refused  = "refused"  // it has not
	paying   = "paying"   // it has
	sold     = "sold"     // for good
	declined = "declined" // the unit may or may not be back
	returned = "returned" // it is, or will be when Redis is
)

type shop struct {
	lim     *allot.Limiter
	stock   *allot.Rule
	bought  *allot.Rule // by each user
	journal io.Writer   // safe for concurrent use; a real shop has a table of orders
}

func newShop(lim *allot.Limiter, units int64, journal io.Writer, b *books) (*shop, error) {
	// A quota is never leased and fails closed, so neither a crash nor an outage oversells it.
	// Should Redis and every instance forget the sale, the books know.
	until := time.Now().Add(24 * time.Hour)
	stock, err1 := lim.Rule("stock", allot.Quota(units, until), allot.Restore(b.unitsGone))
	bought, err2 := lim.Rule("bought", allot.Quota(eachUser, until), allot.Restore(b.unitsOf))
	return &shop{lim, stock, bought, journal}, errors.Join(err1, err2)
}

// userOf stands in for authentication.
func userOf(r *http.Request) string { return r.Header.Get("X-User") }

// handler serves POST /buy?card=CARD, behind a proxy on the same machine.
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
	mux.Handle("POST /buy", limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := s.buy(r.Context(), userOf(r), r.URL.Query().Get("card"))
		w.WriteHeader(status)
		fmt.Fprintln(w, answers[status])
	})))
	return mux, nil
}

var answers = map[int]string{
	http.StatusCreated:            "sold",
	http.StatusPaymentRequired:    "payment failed",
	http.StatusConflict:           "no more for this user",
	http.StatusGone:               "sold out",
	http.StatusServiceUnavailable: "try again",
}

// buy sells one unit, and returns one of the statuses in answers.
func (s *shop) buy(ctx context.Context, user, card string) int {
	// Peek takes nothing, so an outage casts doubt only on the orders that were past
	// this point when it began.
	if d, _ := s.stock.Peek(ctx, item); !d.Allowed {
		return s.refusal(d)
	}
	order := rand.Text()
	note := func(state string) error {
		_, err := fmt.Fprintf(s.journal, "%s %s %q\n", order, state, user)
		if err != nil {
			slog.ErrorContext(ctx, "not in the journal", "order", order, "state", state, "cause", err)
		}
		return err
	}
	if note(asking) != nil {
		return http.StatusServiceUnavailable
	}

	began := time.Now()
	unit, d, err := s.lim.Reserve(context.WithoutCancel(ctx), // both or neither
		allot.Check{Rule: s.stock, Key: item}, allot.Check{Rule: s.bought, Key: user})
	if !d.Allowed {
		// Redis may yet run a call that it did not answer in time.
		if err == nil && d.Reason != allot.Unavailable && time.Since(began) < timeout {
			_ = note(refused)
		}
		return s.refusal(d)
	}
	if note(paying) != nil || pay(ctx, card) != nil {
		_ = note(declined)
		if unit.Cancel(ctx) == nil {
			_ = note(returned)
		}
		return http.StatusPaymentRequired
	}
	_ = note(sold)
	return http.StatusCreated
}

func (s *shop) refusal(d allot.Decision) int {
	switch {
	case d.Reason != allot.Exhausted && d.Reason != allot.Ended:
		return http.StatusServiceUnavailable
	case d.Rule == s.bought:
		return http.StatusConflict
	}
	return http.StatusGone
}

// pay stands in for a payment provider. It takes the card "good", hangs for two minutes
// on "slow", and declines any other.
func pay(ctx context.Context, card string) error {
	switch card {
	case "good":
		return nil
	case "slow":
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Minute):
		}
	}
	return errors.New("card declined")
}
