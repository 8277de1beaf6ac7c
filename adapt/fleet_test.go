package adapt_test

import (
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// service counts the requests that a fleet has admitted, which are all that its CPU does.
type service struct {
	capacity float64
	admitted atomic.Int64
}

func (s *service) join(t *testing.T, b *testbed.Bed, limit allot.Limit) *member {
	last, at := s.admitted.Load(), time.Now()
	m := newMember(t, b, adapt.WithSignal("cpu", func() float64 {
		before, since := last, time.Since(at).Seconds()
		last, at = s.admitted.Load(), time.Now()
		return min(float64(last-before)/since/s.capacity, 1)
	}))
	m.rule = m.MustRule("r", limit)
	n, _ := limit.Rate()
	expect.NoError(t, m.tuner.Tune(m.rule, adapt.Config{Floor: 1, Ceiling: 10 * n, Targets: map[string]float64{"cpu": 0.8}}))
	return m
}

// offer makes requests at random times for a second, and returns how many were admitted.
func (s *service) offer(random *rand.Rand, rate float64, ask func() (allot.Decision, error)) int64 {
	before := s.admitted.Load()
	for end := time.Now().Add(time.Second); time.Now().Before(end); time.Sleep(time.Duration(random.ExpFloat64() / rate * 1e9)) {
		if d, _ := ask(); d.Allowed {
			s.admitted.Add(1)
		}
	}
	return s.admitted.Load() - before
}

func TestEveryWayOfAskingSettles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	plain := func(m *member) (allot.Decision, error) { return m.rule.Allow(ctx, "") }
	settling := func(estimate, actual int64) func(*member) (allot.Decision, error) {
		return func(m *member) (allot.Decision, error) {
			r, d, err := m.Reserve(ctx, allot.Check{Rule: m.rule, N: estimate})
			if d.Allowed {
				err = r.Settle(ctx, m.rule, actual)
			}
			return d, err
		}
	}
	for _, c := range []struct {
		name  string
		limit allot.Limit
		ask   func(*member) (allot.Decision, error)
	}{
		{"no burst", allot.LeakyBucket(1000, time.Second), plain},
		{"a minute's burst", allot.TokenBucket(60_000, time.Minute), plain},
		{"low estimates", allot.TokenBucket(500_000, time.Second), settling(10, 100)},
		{"high estimates", allot.TokenBucket(60_000, time.Minute), settling(10, 1)},
		{"many keys", allot.TokenBucket(1000, time.Second), func(m *member) (allot.Decision, error) {
			return m.rule.Allow(ctx, strconv.Itoa(random.IntN(20)))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
				s := &service{capacity: 1000}
				m := s.join(t, b, c.limit)
				for second := range 60 {
					n := s.offer(random, 1500, func() (allot.Decision, error) { return c.ask(m) })
					if second >= 25 && (n < 700 || n > 900) {
						t.Fatalf("%d were admitted in second %d, under %v; want about 800", n, second, m.rule.Limit())
					}
				}
			})
		})
	}
}

func TestANodeThatJoinsUnderLoadGetsItsShareOnly(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		s, random, limit := &service{capacity: 250}, rand.New(rand.NewPCG(1, 2)), allot.TokenBucket(1000, time.Second)
		fleet := []*member{s.join(t, b, limit)}
		ask := func() (allot.Decision, error) { return fleet[random.IntN(len(fleet))].rule.Allow(ctx, "") }
		for range 8 {
			s.offer(random, 500, ask)
		}
		fleet = append(fleet, s.join(t, b, limit))
		for range 5 {
			s.offer(random, 500, ask)
		}
		if got := fleet[1].Stats().Rules[0].Allowed; got < 400 || got > 650 {
			t.Errorf("it admitted %d of about 1,000, under %v beside %v", got, fleet[1].rule.Limit(), fleet[0].rule.Limit())
		}
	})
}
