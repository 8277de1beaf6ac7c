package fair

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

func randomDemands(dice *rand.Rand, n int) (demands []Demand) {
	for range n {
		demands = append(demands, Demand{dice.Int64N(3) - 1, dice.Uint64() | 1, math.Floor(dice.ExpFloat64() * 100), float64(1 + dice.IntN(4))})
	}
	return demands
}

// No tenant gets more than a level, and none is cut below it, so a division that uses up the supply
// is the max-min one.
func TestADivisionUsesUpTheSupply(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		demands, supply := randomDemands(dice, 1+dice.IntN(12)), dice.Float64()*1000
		d, short := divide(demands, supply)
		var asked, given float64
		for _, tenant := range demands {
			asked += tenant.Rate
			if tenant.Priority > d.priority {
				given += tenant.Rate
			} else if tenant.Priority == d.priority {
				given += min(tenant.Rate, d.level*tenant.Weight)
			}
		}
		expect.Equal(t, "short", short, asked > supply)
		if short {
			expect.Between(t, "given", given, supply-1e-6, supply+1e-6)
		}
	}
}

func TestAReportIsBoundedAndKeepsTheTotal(t *testing.T) {
	dice := rand.New(rand.NewPCG(2, 2))
	demands, total := randomDemands(dice, 4000), 0.0
	for i := range demands {
		demands[i].Priority = int64(i)
		total += demands[i].Rate
	}
	sent := newReport(7, demands, 16, 0)
	expect.Between(t, "demands", len(sent.Demands), 1, 16+maxGroups)
	got, err := Decode(sent.Encode())
	expect.NoError(t, err)
	expect.Equal(t, "cost", got.Cost, 7)
	expect.Equal(t, "same sample", slices.Equal(got.Sample, sent.Sample), true)
	expect.Equal(t, "total", addUp([]Report{got}).total, total)
}

func TestADamagedReportIsRefused(t *testing.T) {
	sound := (&Report{1, 1, 1, []Demand{{0, 5, 1, 1}}, []uint64{3}}).Encode()
	damaged := [][]byte{(&Report{Cost: math.NaN()}).Encode(), (&Report{Demands: []Demand{{Rate: 1}}}).Encode(), append([]byte{reportFormat + 1}, sound[1:]...)}
	for length := range sound {
		damaged = append(damaged, sound[:length])
	}
	for _, data := range damaged {
		_, err := Decode(data)
		expect.ErrorIs(t, err, errReport)
	}
}

func TestTheSpreadOfUnnamedTenantsIsFound(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 3))
	everywhere := randomDemands(dice, 500)
	var same, apart []Report
	for range 5 {
		same = append(same, newReport(1, slices.Clone(everywhere), 0, 0))
		apart = append(apart, newReport(1, randomDemands(dice, 500), 0, 0))
	}
	expect.Equal(t, "spread of tenants on every node", spreadOf(same), 5)
	expect.Equal(t, "spread of tenants on one", spreadOf(apart), 1)
}

func TestAFullGateKeepsItsBusyTenants(t *testing.T) {
	limit := &local.Limit{Kind: local.TokenBucket, N: 1000, Per: local.Second, Burst: 1000}
	g := NewGate(1, func() int { return 16 })
	busy, _ := g.Admit(1, limit, Party{Tenant: "busy"}, 1)
	for i := range 10_000 {
		now := time.Duration(i) * time.Microsecond
		again, _ := g.Admit(now, limit, Party{Tenant: "busy"}, 1)
		expect.Equal(t, "account", again, busy)
		g.Admit(now, limit, Party{Tenant: strconv.Itoa(i)}, 1)
	}
	expect.Equal(t, "accounts", len(g.accounts.byID), 16)
	expect.Equal(t, "tenants in the crowd", g.accounts.crowds[0].Weight, 10_000-15)
}
