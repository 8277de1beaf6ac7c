// Package limitspec describes a limit once, and builds it twice: for the
// library to enforce and for the independent judge to check.
package limitspec

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
	"github.com/allot/allot/internal/testing/audit"
)

// Kind is a way of limiting a rate, named as on the command line.
type Kind string

// The kinds.
const (
	TokenBucket   Kind = "token-bucket"
	LeakyBucket   Kind = "leaky-bucket"
	Cooldown      Kind = "cooldown"
	FixedWindow   Kind = "fixed-window"
	SlidingWindow Kind = "sliding-window"
	Calendar      Kind = "calendar"
	Quota         Kind = "quota"
)

// Kinds lists the kinds for a message.
const Kinds = "token-bucket, leaky-bucket, cooldown, fixed-window, sliding-window, calendar or quota"

// Spec is a limit. Calendar periods are those of UTC.
type Spec struct {
	Kind  Kind
	Rate  rate.Rate // a quota has only N
	Burst int64     // of a token bucket
	Until time.Time // the end of a quota
}

// Parse reads a limit of the given kind: a rate such as "100/s" or, for a
// quota, a count. A token bucket's burst starts as its count. A quota ends at until.
func Parse(kind Kind, text string, until time.Time) (Spec, error) {
	switch kind {
	case TokenBucket, LeakyBucket, Cooldown, FixedWindow, SlidingWindow, Calendar:
	case Quota:
		n, err := rate.ParseCount(strings.TrimSpace(text))
		if err != nil {
			return Spec{}, fmt.Errorf("a quota never refills, so its limit is a count such as 5000: %w", err)
		}
		return Spec{Kind: kind, Rate: rate.Rate{N: n}, Until: until}, nil
	default:
		return Spec{}, fmt.Errorf("unknown kind %q; want %s", kind, Kinds)
	}

	r, err := rate.Parse(text)
	switch {
	case err != nil:
		return Spec{}, err
	case kind == Calendar && !r.Monthly && r.Per != rate.Day && r.Per != rate.Week:
		return Spec{}, fmt.Errorf("a calendar limit is per day, week or month, such as 5000/day, not %v", r)
	case kind != Calendar && r.Monthly:
		return Spec{}, errors.New("months differ in length, so only the calendar kind can count per month")
	case kind == Cooldown && r.N != 1:
		return Spec{}, fmt.Errorf("a cooldown admits one request per period, such as 1/5s, not %v", r)
	case kind == TokenBucket:
		return Spec{Kind: kind, Rate: r, Burst: r.N}, nil
	}
	return Spec{Kind: kind, Rate: r}, nil
}

// Check returns the library's objection to the limit, if it has one.
func (s Spec) Check() error {
	limiter, err := allot.NewLocal()
	if err != nil {
		return err
	}
	_, err = limiter.Rule(string(s.Kind), s.Limit())
	return errors.Join(err, limiter.Close())
}

// Limit returns the limit for the library.
func (s Spec) Limit() allot.Limit {
	limit, _ := s.build()
	return limit
}

// Judge returns the limit for the judge.
func (s Spec) Judge() audit.Limit {
	_, judge := s.build()
	return judge
}

func (s Spec) build() (allot.Limit, audit.Limit) {
	n, per := s.Rate.N, s.Rate.Per
	switch s.Kind {
	case LeakyBucket:
		return allot.LeakyBucket(n, per), audit.Bucket(n, per, 1)
	case Cooldown:
		return allot.Cooldown(per), audit.Bucket(1, per, 1)
	case FixedWindow:
		return allot.FixedWindow(n, per), audit.FixedWindow(n, per)
	case SlidingWindow:
		return allot.SlidingWindow(n, per), audit.SlidingWindow(n, per)
	case Quota:
		return allot.Quota(n, s.Until), audit.Quota(n, s.Until)
	case Calendar:
		switch per {
		case rate.Day:
			return allot.Calendar(n, allot.Day, time.UTC), audit.Calendar(n, audit.Day, time.UTC)
		case rate.Week:
			return allot.Calendar(n, allot.Week, time.UTC), audit.Calendar(n, audit.Week, time.UTC)
		}
		return allot.Calendar(n, allot.Month, time.UTC), audit.Calendar(n, audit.Month, time.UTC)
	}
	limit := allot.TokenBucket(n, per)
	if s.Burst != n {
		limit = limit.WithBurst(s.Burst)
	}
	return limit, audit.Bucket(n, per, s.Burst)
}

// Dated reports whether the limit goes by what Redis's clock reads, and not
// just by how fast it runs.
func (s Spec) Dated() bool { return s.Kind == FixedWindow || s.Kind == Calendar || s.Kind == Quota }

// String describes the limit, as in "token-bucket 100/s, burst 200".
func (s Spec) String() string {
	switch s.Kind {
	case TokenBucket:
		return fmt.Sprintf("%s %v, burst %s", s.Kind, s.Rate, humanize.Comma(s.Burst))
	case Quota:
		return fmt.Sprintf("%s of %s", s.Kind, humanize.Comma(s.Rate.N))
	}
	return fmt.Sprintf("%s %v", s.Kind, s.Rate)
}
