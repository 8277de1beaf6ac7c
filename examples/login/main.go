// Login protects a password check against guessing. Each attempt is charged
// before the password is looked at, and forgiven if it was right. Counting only
// failures would let any number of parallel guesses in before the first had failed.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

// ban is how long an address is shut out for trying too many accounts.
const ban = 24 * time.Hour

type guard struct {
	lim        *allot.Limiter
	perAccount *allot.Rule // failures, from any address
	perAddress *allot.Rule // failures, on any account
	accounts   *allot.Rule // different accounts that an address tries
}

func newGuard(lim *allot.Limiter) (*guard, error) {
	perAccount, err1 := lim.Rule("failures-per-account", allot.SlidingWindow(3, 15*time.Minute))
	perAddress, err2 := lim.Rule("failures-per-address", allot.SlidingWindow(5, 15*time.Minute))
	accounts, err3 := lim.Rule("accounts-per-address", allot.Distinct(3, time.Hour))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	return &guard{lim, perAccount, perAddress, accounts}, nil
}

// login calls verify if the limits allow an attempt, and reports its answer.
// The account must be in its canonical form, or each spelling gets its own count.
func (g *guard) login(ctx context.Context, address, account string, verify func() bool) (ok bool, d allot.Decision, err error) {
	attempt, d, err := g.lim.Reserve(ctx, // a denial by one rule charges none
		allot.Check{Rule: g.perAccount, Key: account},
		allot.Check{Rule: g.perAddress, Key: address},
		allot.Check{Rule: g.accounts, Key: address, Value: account},
	)
	if !d.Allowed {
		// In an outage a node has only its share of the limit: no ground for a ban.
		if d.Rule == g.accounts && d.Reason == allot.Exhausted && d.Source != allot.FromFallback {
			if err := g.accounts.Block(ctx, address, ban); err != nil {
				slog.WarnContext(ctx, "address not banned", "cause", err)
			} else {
				d.Reason, d.RetryAfter = allot.Blocked, ban
			}
		}
		return false, d, err
	}
	if !verify() {
		return false, d, nil
	}

	// The address gets back only this attempt. Were it reset, a guesser could wipe
	// its record by logging in to an account of its own. Settle works through an outage.
	err = errors.Join(attempt.Settle(ctx, g.perAddress, 0), attempt.Settle(ctx, g.perAccount, 0), g.perAccount.Reset(ctx, account))
	if err != nil {
		slog.WarnContext(ctx, "earlier failures still count", "cause", err)
	}
	return true, d, nil
}

func main() { example.Main(story) }

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	g, err := newGuard(lim)
	if err != nil {
		return err
	}
	type attempt struct {
		address, account string
		right            bool // whether the password is
	}
	for _, scene := range []struct {
		title    string
		attempts []attempt
	}{
		{"Ann has 3 tries, and a success gives them all back.", []attempt{
			{"192.0.2.1", "ann", false}, {"192.0.2.1", "ann", false}, {"192.0.2.1", "ann", true},
			{"192.0.2.1", "ann", false}, {"192.0.2.1", "ann", true},
		}},
		{"Many addresses guess at one account.", []attempt{
			{"192.0.2.2", "bob", false}, {"192.0.2.3", "bob", false}, {"192.0.2.4", "bob", false},
			{"192.0.2.5", "bob", false},
		}},
		{"One address tries many accounts.", []attempt{
			{"192.0.2.9", "cat", false}, {"192.0.2.9", "dan", false}, {"192.0.2.9", "eve", false},
			{"192.0.2.9", "fay", false}, {"192.0.2.9", "cat", true},
		}},
	} {
		fmt.Fprintln(out, scene.title)
		for _, a := range scene.attempts {
			ok, d, err := g.login(ctx, a.address, a.account, func() bool { return a.right })
			outcome := "wrong password"
			switch {
			case err != nil:
				return err
			case ok:
				outcome = "welcome"
			case !d.Allowed:
				outcome = fmt.Sprintf("refused for %v (%s: %v)", d.RetryAfter.Round(time.Minute), d.Rule.Name(), d.Reason)
			}
			fmt.Fprintf(out, "  %s as %s: %s\n", a.address, a.account, outcome)
		}
	}
	return nil
}
