package sim

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/allot/allot/internal/testing/expect"
)

var (
	simSeeds = flag.Uint64("sim.seeds", 0, "the number of seeds to simulate; 300 by default, or 30 with -short")
	simSeed  = flag.Uint64("sim.seed", 0, "simulate only this seed")
)

// simRange returns the seeds that the flags ask for, or else the usual number.
func simRange(usual uint64) (first, last uint64) {
	switch {
	case *simSeed > 0:
		return *simSeed, *simSeed
	case *simSeeds > 0:
		return 1, *simSeeds
	case testing.Short():
		return 1, usual / 10
	}
	return 1, usual
}

// simulate plays one seed on virtual time, and checks the promises.
func simulate(t *testing.T, seed uint64, keepDecisions bool) (f *simFleet) {
	defer runtime.GC()
	// A collection would stop goroutines at random places, so it comes between runs.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	synctest.Test(t, func(t *testing.T) {
		others := goleak.IgnoreCurrent()
		f = newSimFleet(t, seed)
		f.keep = keepDecisions
		f.play()
		if err := goleak.Find(others); err != nil {
			f.failf("%v", err)
		}
	})
	return f
}

// onOneThread has goroutines that are ready at one instant run in turn.
func onOneThread(t *testing.T) {
	before := runtime.GOMAXPROCS(1)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestSimulation(t *testing.T) {
	onOneThread(t)
	first, last := simRange(300)
	var sum simTally
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			sum.add(simulate(t, seed, false).tally)
		})
	}
	t.Logf("%+v", sum)
	rarest := min(sum.leased, sum.denied, sum.fallbacks, sum.together, sum.waited, sum.reserved, sum.sharded, sum.overdrawn)
	if last-first >= 29 && !t.Failed() && rarest < sum.calls/200 {
		t.Errorf("some way of deciding was hardly tried: %+v", sum)
	}
}

func TestSimulationRepeats(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector shuffles the order in which goroutines run")
	}
	onOneThread(t)
	first, last := simRange(20)
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			once, again := simulate(t, seed, true).decisions, simulate(t, seed, true).decisions
			for i := range min(len(once), len(again)) {
				if once[i] != again[i] {
					t.Fatalf("call %d differs:\n%s\n%s", i, once[i], again[i])
				}
			}
			expect.Equal(t, "calls", len(again), len(once))
		})
	}
}
