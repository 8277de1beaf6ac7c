package rules_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

const timeout = 100 * time.Millisecond // the limiter's default

// farNode returns a node that has met Redis, and is then the given round trip away from it.
func farNode(b *testbed.Bed, roundTrip time.Duration, opts ...allot.Option) *testbed.Node {
	node := b.Node(opts...)
	time.Sleep(time.Second)
	node.Delay(roundTrip)
	return node
}

// within runs f, and fails if that takes longer than limit.
func within(t *testing.T, what string, limit time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took > limit {
		t.Errorf("%s took %v, want at most %v", what, took, limit)
	}
}

func TestABanKeepsNobodyWaitingAndSurvivesAHangUp(t *testing.T) {
	for _, patience := range []time.Duration{time.Millisecond, 10 * time.Millisecond, time.Hour} {
		t.Run(fmt.Sprint("a context of ", patience), func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				const text = "rules: [{name: r, by: ip, limit: 1/h, ban: {after: 3/min, for: 1d}}]"
				node := farNode(b, 0)
				s := load(t, node.Limiter, text)
				expect.Equal(t, "passed", passes(t, s, 2, "ip=192.0.2.1"), 1)
				node.Delay(40 * time.Millisecond)
				for range 2 {
					ctx, hangUp := context.WithTimeout(t.Context(), patience)
					within(t, "a denial", min(patience, timeout), func() {
						r, err := s.Allow(ctx, request("ip=192.0.2.1"))
						expect.NoError(t, err)
						expect.Equal(t, "allowed", r.Allowed, false)
					})
					hangUp()
				}
				time.Sleep(time.Second)
				r := allow(t, load(t, b.Node().Limiter, text), "ip=192.0.2.1")
				expect.Equal(t, "the reason on another node", r.Reason, allot.Blocked)
				expect.Equal(t, "the ban", r.RetryAfter.Round(time.Hour), 24*time.Hour)
			})
		})
	}
}

const shadowRules = `rules:
  - {name: real, by: user, limit: 2/day, lease: false}
  - {name: a, by: ip, limit: 1/day, shadow: true}
  - {name: b, by: ip, limit: 5/day, shadow: true}
  - {name: c, by: ip, kind: concurrency, limit: 1, shadow: true}
  - {name: d, by: ip, kind: concurrency, limit: 9, shadow: true}`

func shadowed(r rules.Result) (names string) {
	for _, d := range r.Shadowed {
		names += d.Rule.Name()
	}
	return names
}

func TestShadowRulesCountOnlyWhatIsAllowedAtAnyDistance(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 40 * time.Millisecond} {
		t.Run(fmt.Sprint("Redis at ", roundTrip), func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				s := load(t, farNode(b, roundTrip, allot.WithTimeout(time.Second)).Limiter, shadowRules)
				first, second := allow(t, s, "user=ann ip=192.0.2.1"), allow(t, s, "user=ann ip=192.0.2.1")
				expect.Equal(t, "shadowed at first", shadowed(first), "")
				expect.Equal(t, "shadowed next", shadowed(second), "ac")
				first.Done()
				second.Done()
				expect.Equal(t, "shadowed once the slot is free", shadowed(allow(t, s, "user=cat ip=192.0.2.1")), "a")

				// Another node knows nothing of ann, and so has to ask Redis before it denies her.
				s = load(t, farNode(b, roundTrip, allot.WithTimeout(time.Second)).Limiter, shadowRules)
				expect.Equal(t, "allowed", allow(t, s, "user=ann ip=192.0.2.2").Allowed, false)
				time.Sleep(time.Second)
				expect.Equal(t, "shadowed after a denial", shadowed(allow(t, s, "user=bob ip=192.0.2.2")), "")
			})
		})
	}
}

func TestShadowRulesShareOneTimeoutWithTheOthers(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		for _, roundTrip := range []time.Duration{40 * time.Millisecond, 70 * time.Millisecond, 95 * time.Millisecond, time.Second} {
			node := farNode(b, 0)
			s := load(t, node.Limiter, shadowRules)
			allow(t, s, fmt.Sprint("ip=192.0.2.9 user=first", roundTrip)).Done()
			node.Delay(roundTrip)
			within(t, fmt.Sprint("a request with Redis at ", roundTrip), timeout+time.Millisecond, func() {
				allow(t, s, fmt.Sprintf("user=%v ip=%[1]v", roundTrip))
			})
		}
	})
}

func TestDoneFreesAllSlotsInOneTimeout(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := farNode(b, 0)
		r := allow(t, load(t, node.Limiter, shadowRules), "user=ann ip=192.0.2.1")
		node.Delay(70 * time.Millisecond)
		within(t, "Done", timeout, r.Done)
	})
}

func TestShadowRulesLetGoOfARequestThatHasEnded(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		s := load(t, farNode(b, 20*time.Millisecond, allot.WithTimeout(time.Second)).Limiter, shadowRules)
		brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		within(t, "the request", 10*time.Millisecond, func() {
			_, err := s.Allow(brief, request("user=ann ip=192.0.2.1"))
			expect.Equal(t, "failed", err != nil, true)
		})
		time.Sleep(2 * time.Second)
		expect.Equal(t, "shadowed afterwards", shadowed(allow(t, s, "user=bob ip=192.0.2.1")), "")
	})
}
