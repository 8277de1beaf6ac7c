package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/allot/allot"
)

// ordinary is paced traffic over many keys and nodes, far from the limit.
type ordinary struct {
	limit     limit
	nodes     int
	perSecond int
	// draw returns a function that picks the key of each request in turn.
	draw func(*rand.Rand) func() int32
	// How long it runs before the sample and in it, as multiples of a sample's time.
	warmUp, length time.Duration
}

func evenly(keys int) func(*rand.Rand) func() int32 {
	return func(r *rand.Rand) func() int32 { return func() int32 { return r.Int32N(int32(keys)) } }
}

func inTurn(keys int) func(*rand.Rand) func() int32 {
	return func(*rand.Rand) func() int32 {
		var next int32
		return func() int32 {
			next++
			return next % int32(keys)
		}
	}
}

func byZipf(keys int) func(*rand.Rand) func() int32 {
	return func(r *rand.Rand) func() int32 {
		z := rand.NewZipf(r, 1.1, 1, uint64(keys-1))
		return func() int32 { return int32(z.Uint64()) }
	}
}

func (w ordinary) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	random := rand.New(rand.NewPCG(1, 1))
	nextKey, text := w.draw(random), allKeys()
	err = s.withFleet(ctx, c, w.limit, w.nodes, nil, func(f fleet) error {
		run := func(length time.Duration) (waits, error) {
			count := int(length.Seconds()*float64(w.perSecond)) + 1
			keys, nodes := make([]int32, count), make([]int, count)
			for i := range count {
				keys[i], nodes[i] = nextKey(), random.IntN(w.nodes)
			}
			return distant{perSecond: w.perSecond}.paced(ctx, length, func(i int) (bool, allot.Source, error) {
				i %= count // the pace is rounded
				return f[nodes[i]].allow(ctx, text.at(keys[i]))
			})
		}
		heapBefore := liveHeap()
		if _, err := run(w.warmUp * s.sampleTime); err != nil {
			return err
		}
		cpuBefore, errBefore := s.deployment.cpuSeconds(ctx)
		start := time.Now()
		t, errRun := run(w.length * s.sampleTime)
		cpuAfter, errAfter := s.deployment.cpuSeconds(ctx)
		got = figures{
			fromMemory: 100 * t.fromMemory / t.calls, redisCPU: (cpuAfter - cpuBefore) * 1e9 / t.calls,
			redisShare: 100 * (cpuAfter - cpuBefore) / time.Since(start).Seconds(), unexpected: t.denied, fellBack: t.fellBack,
		}
		if w.nodes == 1 && f[0].stats != nil {
			got[hotKeys] = float64(f[0].stats().HotKeys)
			got[keyBytes] = (liveHeap() - heapBefore) / max(got[hotKeys], 1)
		}
		return errors.Join(errBefore, errRun, errAfter)
	})
	return got, err
}

// ordinaryRows take minutes, since a long lease lasts for half of one.
func ordinaryRows(keys int) []row {
	tenants := ordinary{limit: limit{3000, time.Minute}, nodes: fleetSize, perSecond: 2000, draw: evenly(500), warmUp: 60, length: 120}
	smallPlans, skewed := tenants, tenants
	smallPlans.limit.n = 600
	skewed.limit.n, skewed.perSecond, skewed.draw = 100_000, 5000, byZipf(keys)
	warm := ordinary{limit: tenants.limit, nodes: 1, perSecond: keys / 5, draw: inTurn(keys), warmUp: 160, length: 224}

	columns := []column{fromMemory, redisCPU}
	inMemory := func(least float64) target { return figureOf(allotMetered.name, fromMemory, atLeast(least)) }
	cheaper := target{"Redis CPU over " + redisRate.name, func(r []result) []float64 {
		return []float64{r[0].values(redisCPU)[0] / r[1].values(redisCPU)[0]}
	}, atMost(0.2)}
	return []row{{
		name: "ordinary-tenants", about: "500 keys of 3,000/minute at 4 requests/s each, over 4 nodes", maxRounds: 1,
		columns: columns, entries: enter(tenants, allotMetered, redisRate), targets: []target{inMemory(98), cheaper},
	}, {
		name: "ordinary-small", about: "the same at 600/minute", maxRounds: 1,
		columns: columns, entries: enter(smallPlans, allotMetered), targets: []target{inMemory(75)},
	}, {
		name: "ordinary-skewed", about: "Zipf (s = 1.1) over 100,000 keys at 5,000 requests/s, over 4 nodes", maxRounds: 1,
		columns: columns, entries: enter(skewed, allotMetered), targets: []target{inMemory(70)},
	}, {
		name: "ordinary-many", about: "100,000 keys on one node, each asked for every 5 s", maxRounds: 1,
		columns: []column{fromMemory, redisShare, keyBytes, hotKeys}, entries: enter(warm, allotMetered),
		targets: []target{figureOf(allotMetered.name, redisShare, under(10)), figureOf(allotMetered.name, keyBytes, atMost(400))},
	}}
}
