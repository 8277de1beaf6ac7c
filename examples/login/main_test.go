package main

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `Ann has 3 tries, and a success gives them all back.
  192.0.2.1 as ann: wrong password
  192.0.2.1 as ann: wrong password
  192.0.2.1 as ann: welcome
  192.0.2.1 as ann: wrong password
  192.0.2.1 as ann: welcome
Many addresses guess at one account.
  192.0.2.2 as bob: wrong password
  192.0.2.3 as bob: wrong password
  192.0.2.4 as bob: wrong password
  192.0.2.5 as bob: refused for 15m0s (failures-per-account: exhausted)
One address tries many accounts.
  192.0.2.9 as cat: wrong password
  192.0.2.9 as dan: wrong password
  192.0.2.9 as eve: wrong password
  192.0.2.9 as fay: refused for 24h0m0s (accounts-per-address: blocked)
  192.0.2.9 as cat: refused for 24h0m0s (accounts-per-address: blocked)
`
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}

func mustGuard(t *testing.T, node *testbed.Node) *guard {
	t.Helper()
	g, err := newGuard(node.Limiter)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func try(t *testing.T, g *guard, account string, right bool) (bool, allot.Decision) {
	t.Helper()
	ok, d, err := g.login(t.Context(), "192.0.2.1", account, func() bool { return right })
	if err != nil {
		t.Fatal(err)
	}
	return ok, d
}

func TestParallelGuessesGetThreeTries(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		g := mustGuard(t, b.Node())
		var tries atomic.Int64
		var guessers sync.WaitGroup
		for i := range 50 {
			guessers.Go(func() {
				wrong := func() bool { tries.Add(1); return false }
				if _, _, err := g.login(t.Context(), fmt.Sprint("192.0.2.", i), "bob", wrong); err != nil {
					t.Error(err)
				}
			})
		}
		guessers.Wait()
		if got := tries.Load(); got != 3 {
			t.Errorf("%d passwords were checked, want 3", got)
		}
	})
}

func TestSuccessNeitherCostsNorClearsAnAddress(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		g := mustGuard(t, b.Node())
		for i, victim := range []string{"ann", "bob", "ann", "bob", "ann"} {
			if ok, d := try(t, g, "eve", true); !ok {
				t.Fatalf("login %d was refused: %+v", i, d)
			}
			try(t, g, victim, false)
		}
		if _, d := try(t, g, "bob", false); d.Allowed || d.Rule != g.perAddress {
			t.Errorf("after 5 failures: %+v, want a denial of the address", d)
		}
	})
}

func TestBanEndsOnTimeDespiteAttempts(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		g := mustGuard(t, b.Node())
		for _, account := range []string{"ann", "bob", "cat", "dan"} {
			try(t, g, account, false)
		}
		time.Sleep(ban - time.Minute)
		if ok, d := try(t, g, "ann", true); ok || d.Reason != allot.Blocked {
			t.Errorf("during the ban: %+v", d)
		}
		time.Sleep(time.Minute)
		if ok, d := try(t, g, "ann", true); !ok {
			t.Errorf("after the ban: %+v", d)
		}
	})
}

func TestLoginWorksInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(2)[0]
		g := mustGuard(t, node)
		node.Refuse()
		if ok, d := try(t, g, "ann", true); !ok || d.Source != allot.FromFallback {
			t.Errorf("got %v, %+v, want a login by fallback", ok, d)
		}
	})
}

func TestCorrectLoginsPassThroughABlip(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(3)[0]
		g := mustGuard(t, node)
		for i := range 12 {
			verify := func() bool {
				if i == 2 { // between the charge and its refund
					node.Refuse()
					time.AfterFunc(time.Second, node.Heal)
				}
				return true
			}
			if ok, d, err := g.login(t.Context(), "192.0.2.1", "ann", verify); !ok {
				t.Errorf("login %d: %+v, %v", i, d, err)
			}
			time.Sleep(250 * time.Millisecond)
		}
	})
}
