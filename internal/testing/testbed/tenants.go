package testbed

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
)

// Flow is requests that come at random, at a steady rate.
type Flow struct {
	allot.Check // without its rule

	Rate    float64 // requests a second
	Nodes   []int   // that they go to; nil means all
	Tenants int     // if above zero, each is for one of so many, whose names start with Tenant
}

// Served is what has become of a flow.
type Served struct {
	Offered, Admitted float64 // tokens a second
	Waited            int     // decisions that were FromRedis
	Calls, Passed     []audit.Admission
}

// Member is a rule on one node of a fleet.
type Member struct {
	*allot.Limiter
	Rule *allot.Rule
}

// Offer runs flows for a span, one call at a time, and returns what became of each.
func Offer(t testing.TB, fleet []Member, span time.Duration, flows ...Flow) []Served {
	t.Helper()
	dice, total := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 1)), 0.0
	for _, f := range flows {
		total += f.Rate
	}
	served, start := make([]Served, len(flows)), time.Now()
	for due := time.Duration(0); due < span; due += time.Duration(dice.ExpFloat64() / total * float64(time.Second)) {
		time.Sleep(due - time.Since(start))
		i := 0
		for pick := dice.Float64() * total; i < len(flows)-1 && pick >= flows[i].Rate; i++ {
			pick -= flows[i].Rate
		}
		node, check := flows[i].next(dice, fleet)
		before := time.Now()
		d, err := node.AllowAll(context.Background(), check)
		if err != nil {
			t.Fatal(err)
		}
		s, cost := &served[i], max(check.N, 1)
		call := Admission(before, time.Now())
		call.Cost = cost
		s.Calls = append(s.Calls, call)
		s.Offered += float64(cost) / span.Seconds()
		if d.Source == allot.FromRedis {
			s.Waited++
		}
		if d.Allowed {
			s.Admitted += float64(cost) / span.Seconds()
			s.Passed = append(s.Passed, call)
		}
	}
	return served
}

func (f *Flow) next(dice *rand.Rand, fleet []Member) (Member, allot.Check) {
	node := dice.IntN(len(fleet))
	if f.Nodes != nil {
		node = f.Nodes[dice.IntN(len(f.Nodes))] % len(fleet)
	}
	check := f.Check
	check.Rule = fleet[node].Rule
	if f.Tenants > 0 {
		check.Tenant += strconv.Itoa(dice.IntN(f.Tenants))
	}
	return fleet[node], check
}

// Judge compares all that was served, from a key's first request on, with the exact limiter. It
// returns the percentage of that one's tokens that were admitted, and the excess.
func Judge(limit audit.Limit, served ...Served) (percent float64, excess int64) {
	var calls, passed []audit.Admission
	for _, s := range served {
		calls, passed = append(calls, s.Calls...), append(passed, s.Passed...)
	}
	slices.SortFunc(calls, func(a, b audit.Admission) int { return cmp.Compare(a.Before, b.Before) })
	var admitted, exact float64
	for _, a := range passed {
		admitted += float64(a.Cost)
	}
	limiter := limit.Exact()
	for _, a := range calls {
		if limiter.Allow(a.Before, a.Cost) {
			exact += float64(a.Cost)
		}
	}
	return 100 * admitted / exact, limit.Excess(passed)
}

// Contest is flows for the key "k" under a limit of 1,000 a second, and the fair outcome for each.
type Contest struct {
	Name  string
	Flows []Flow
	Fair  []float64 // tokens a second, or All
}

// All is the fair outcome for a flow that should not be refused.
const All = -1

// TenantFlow returns requests of one tenant for the key "k".
func TenantFlow(tenant string, priority int, weight int64, rate float64) Flow {
	return Flow{Check: allot.Check{Key: "k", Tenant: tenant, Priority: priority, Weight: weight}, Rate: rate}
}

// Contests are the cases in docs/fairness.md.
var Contests = []Contest{
	{"noisy_and_quiet", []Flow{TenantFlow("a", 0, 0, 5000), TenantFlow("b", 0, 0, 300), TenantFlow("c", 0, 0, 100)}, []float64{600, All, All}},
	{"weights", []Flow{TenantFlow("a", 0, 3, 5000), TenantFlow("b", 0, 1, 5000)}, []float64{750, 250}},
	{"alone", []Flow{TenantFlow("a", 0, 0, 5000)}, []float64{1000}},
	{"priority", []Flow{TenantFlow("", 0, 0, 5000), TenantFlow("", 1, 0, 700)}, []float64{300, All}},
}

// Pinned returns the contest with each flow on a node of its own.
func (c Contest) Pinned() Contest {
	c.Name, c.Flows = c.Name+"/pinned", slices.Clone(c.Flows)
	for i := range c.Flows {
		c.Flows[i].Nodes = []int{i}
	}
	return c
}

// Expect fails the test unless each flow was served within 10% of what is fair, or 98% of All.
func (c Contest) Expect(t *testing.T, served []Served) {
	t.Helper()
	for i, s := range served {
		t.Logf("flow %d: %.1f of %.1f a second, and %d waits for Redis", i, s.Admitted, s.Offered, s.Waited)
		least, most := 0.9*c.Fair[i], 1.1*c.Fair[i]
		if c.Fair[i] == All {
			least, most = 0.98*s.Offered, s.Offered
		}
		if s.Admitted < least || s.Admitted > most {
			t.Errorf("flow %d was admitted %.1f a second, want %.1f to %.1f", i, s.Admitted, least, most)
		}
	}
}
