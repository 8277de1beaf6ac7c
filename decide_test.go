package allot_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestDecideAnswersEveryCheck(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r, none := node.MustRule("r", limit), node.MustRule("none", allot.FixedWindow(0, time.Hour))
		check := func(key string, n int64) allot.Check { return allot.Check{Rule: r, Key: key, N: n} }
		for _, step := range []struct {
			checks []allot.Check
			want   string // each reason, and what is left
		}{
			{nil, ""},
			{[]allot.Check{check("a", 8), check("b", 1)}, "none 2, none 9"},
			{[]allot.Check{check("b", 2), check("a", 3), check("c", 4)}, "none 9, exhausted 2, none 10"},
			{[]allot.Check{check("b", 2), check("a", 3), check("c", 4)}, "none 9, exhausted 2, none 10"}, // the denial is known
			{[]allot.Check{check("a", 3), check("b", 10)}, "exhausted 2, exhausted 9"},
			{[]allot.Check{check("a", 11), check("b", 12), {Rule: none}, check("c", 1)}, "too_large 2, too_large 9, too_large 0, none 10"},
			{[]allot.Check{check("a", 2), check("b", 9), check("c", 10)}, "none 0, none 0, none 0"},
		} {
			decisions, err := node.Decide(ctx, step.checks...)
			expect.NoError(t, err)
			var got []string
			for _, d := range decisions {
				expect.Equal(t, "allowed", d.Allowed, d.Reason == 0)
				expect.Equal(t, "a reset that never comes", d.ResetAfter == allot.Never && d.Limit == 0, false)
				got = append(got, fmt.Sprint(d.Reason, " ", d.Remaining))
			}
			expect.Equal(t, "answers", strings.Join(got, ", "), step.want)
		}
	})
}

func TestDecideDoesNotTakeLeasedTokensForUsed(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.FixedWindow(100_000, time.Hour))
		for range 5 {
			take(t, r, "leased", 1)
			time.Sleep(time.Second)
		}
		tight := r.With(allot.FixedWindow(10, time.Hour))
		take(t, tight, "spent", 10)
		decisions, err := node.Decide(ctx, allot.Check{Rule: tight, Key: "spent"}, allot.Check{Rule: tight, Key: "leased"})
		expect.NoError(t, err)
		expect.Equal(t, "the spent key", decisions[0].Reason, allot.Exhausted)
		expect.Equal(t, "the leased key", decisions[1].Reason, 0)
		expect.Equal(t, "what is left of it", decisions[1].Remaining, 5)
	})
}
