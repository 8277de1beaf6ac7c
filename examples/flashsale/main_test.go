package main

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `4 units are on sale, at most 2 to a user, who has 1s to pay.
  ann orders: 202 held
  ann sends that order again: 202 held
  ann pays: 201 sold
  ann orders a second: 202 held
  ann orders a third: 409 no more for this user
  ann pays for the second: 201 sold
  bob orders, and walks away: 202 held
  cat orders: 202 held
  dan orders: 423 the last units are in other carts
  cat pays with a bad card: 402 payment failed
  cat cancels: 200 cancelled
  cat cancels again: 200 cancelled
  dan tries again: 202 held
  dan pays: 201 sold
Bob's time runs out.
  eve orders: 202 held
  bob pays: 404 no unit is held for this order
  eve pays: 201 sold
  fay orders: 410 sold out
A bot keeps trying, and is stopped at the door: 429
`
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}
