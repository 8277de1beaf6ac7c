package main

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `acme on free: 5 of 8 allowed (the plan has 5 a month)
bolt on free: 2 of 2 allowed (each tenant has its own count)
acme on pro: 15 of 30 allowed (upgraded to 20, of which 5 were used)
core on enterprise: 1000 of 1000 allowed (no limit, and no calls to Redis)
`
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}

func TestChangesOfPlan(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		m, err := newMeter(node.Limiter)
		if err != nil {
			t.Fatal(err)
		}
		expect := func(plan string, requests, want int) {
			t.Helper()
			got := 0
			for range requests {
				d, err := m.allow(t.Context(), tenant{"acme", plan})
				if err != nil {
					t.Fatal(err)
				}
				if d.Allowed {
					got++
				}
			}
			if got != want {
				t.Errorf("%s: %d of %d allowed, want %d", plan, got, requests, want)
			}
		}

		expect("enterprise", 100, 100)
		if calls := node.Calls(); calls != 0 {
			t.Errorf("an unlimited plan made %d calls to Redis", calls)
		}
		expect("misspelt", 6, 5) // as free, and nothing was counted before
		expect("pro", 3, 3)
		expect("free", 1, 0) // a downgrade keeps usage too
		expect("pro", 13, 12)
	})
}
