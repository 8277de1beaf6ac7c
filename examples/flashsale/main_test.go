package main

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `4 units are on sale, at most 2 to a user.
  ann, with a good card: 201 sold
  ann, with a good card: 201 sold
  ann, with a good card: 409 no more for this user
  bob, with a good card: 201 sold
  cat, with a bad card: 402 payment failed
  dan, with a good card: 201 sold
  eve, with a good card: 410 sold out
A bot keeps trying, and is stopped at the door: 429
`
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}
