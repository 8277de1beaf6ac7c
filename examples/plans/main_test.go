package main

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `acme on free: 5 of 8 allowed (the plan has 5 a month)
  5 of 5 used, until day 9
bolt on free: 2 of 2 allowed (each tenant has its own count and billing day)
  2 of 5 used, until day 24
acme on pro: 3 of 4 allowed (upgraded, and an export costs 5)
  20 of 20 used, until day 9
acme on free: 0 of 1 allowed (downgraded)
  20 of 5 used, until day 9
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
		node, db, billingDay := b.Node(), &accounts{byID: map[string]account{}}, time.Now().Add(time.Minute)
		service, err := newService(node.Limiter, db)
		expect.NoError(t, err)
		passes := func(plan string, requests int) (allowed int) {
			db.put("acme", account{plan, billingDay})
			for range requests {
				if get(t.Context(), service, "acme", "/search").Code == http.StatusOK {
					allowed++
				}
			}
			return allowed
		}

		expect.Equal(t, "enterprise", passes("enterprise", 100), 100)
		expect.Equal(t, "its calls to Redis", node.Calls(), 0)
		expect.Equal(t, "as free, with nothing counted before", passes("misspelt", 6), 5)
		expect.Equal(t, "upgraded", passes("pro", 3), 3)
		expect.Equal(t, "downgraded", passes("free", 1), 0)
		expect.Equal(t, "upgraded again", passes("pro", 13), 12)
		time.Sleep(time.Until(billingDay))
		expect.Equal(t, "on the billing day", passes("free", 6), 5)
		if b.Place == testbed.Mini {
			node.Refuse()
			expect.Equal(t, "the page in an outage", get(t.Context(), service, "acme", "/usage").Code, http.StatusServiceUnavailable)
		}
	})
}
