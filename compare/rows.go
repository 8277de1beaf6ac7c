package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"
)

var (
	ample = limit{1_000_000_000, time.Second}
	// vast is as far out of reach, at a rate that redis_rate's doubles can count:
	// at ample it would skip its write.
	vast    = limit{10_000_000_000, 24 * time.Hour}
	spent   = limit{1, time.Hour} // by the warm-up
	modest  = limit{100, time.Minute}
	hourly  = limit{100, time.Hour}
	lasting = limit{100, 24 * time.Hour} // so that no key expires before it is weighed
	roomy   = limit{1_000_000, time.Second}
	deep    = limit{60_000_000, time.Minute} // as roomy, with a minute's burst

	memoryPeers = []contender{timeRate, goLimiter, ululeMemory}
	redisPeers  = []contender{redisRate, ululeRedis, throttledRedis, rueidisLimiter}
	onRedis     = append([]contender{allotMetered}, redisPeers...)

	redisPeerNames = []string{redisRate.name, ululeRedis.name, throttledRedis.name, rueidisLimiter.name}
)

// rows lists every row, in the order of the output. keys sizes those about memory and scale.
func rows(keys int) []row {
	return slices.Concat(hotRows(), redisRows(), matrixRows(keys), callRows(keys), distanceRows(), ordinaryRows(keys), memoryRows(keys), scaleRows(keys), accuracyRows())
}

func hotRows() []row {
	var (
		columns  = []column{nanos, allocations}
		inMemory = append([]contender{allotMetered, floor}, memoryPeers...)
		allow    = flatOut{limit: ample, callers: 1, keys: oneKey}
		deny     = flatOut{limit: spent, callers: 1, keys: oneKey, denied: true}
		// Renewals allocate in the background, which is why this is not quite 0.
		noAllocation = figureOf(allotMetered.name, allocations, under(0.005))
	)
	alone := func(name, about string, w flatOut, more ...contender) row {
		return row{
			name: name, about: about + ", 1 goroutine", columns: columns, entries: enter(w, slices.Concat(inMemory, more)...),
			targets: []target{speedOver(atLeast(1.8), timeRate.name), timeOver(atMost(1.25), floor.name), noAllocation},
		}
	}
	onAllCores := func(name, about string, w flatOut) row {
		single := enterAs("allot, 1 goroutine", w, allotMetered)
		w.callers = runtime.GOMAXPROCS(0)
		return row{
			name: name, about: fmt.Sprintf("%s, %d goroutines", about, w.callers), columns: columns, entries: append(enter(w, inMemory...), single),
			targets: []target{speedOver(atLeast(2.8), timeRate.name), speedOver(over(1), single.name), noAllocation},
		}
	}
	return []row{
		alone("hot-allow", "one key under its limit", allow, allotUnmetered, emptyLoop),
		alone("hot-deny", "one exhausted key", deny),
		onAllCores("cores-allow", "one key under its limit", allow),
		onAllCores("cores-deny", "one exhausted key", deny),
	}
}

func redisRows() []row {
	columns := []column{nanos, allocations, redisCPU}
	newKeys := func(callers int, more ...contender) []entry {
		return enter(flatOut{limit: modest, callers: callers, keys: dealt(keyCount), once: true}, slices.Concat(onRedis, more)...)
	}
	return []row{{
		name: "hot-redis", about: "one key under its limit, 64 callers",
		columns: columns,
		entries: enter(flatOut{limit: vast, callers: crowd, keys: oneKey}, onRedis...),
		targets: []target{speedOver(atLeast(300), redisPeerNames...)},
	}, {
		name: "new-keys-crowd", about: "a new key for every call, 64 callers", columns: columns, entries: newKeys(crowd),
		targets: []target{speedOver(atLeast(2.5), redisRate.name), speedOver(over(1), redisPeerNames...)},
	}, {
		name: "new-keys-alone", about: "a new key for every call, 1 caller", columns: columns, entries: newKeys(1, redisRateHandedOff),
		targets: []target{speedOver(atLeast(0.67), redisRate.name)},
	}, {
		name: "zipf", about: "Zipf (s = 1.1) over 1,000,000 keys at 1,000,000/s each, 64 callers on 4 nodes", maxRounds: 3,
		columns: append(columns, fromMemory),
		entries: enter(flatOut{limit: roomy, callers: crowd, nodes: fleetSize, keys: zipf, long: true}, onRedis...),
		targets: []target{speedOver(atLeast(5), redisPeerNames...)},
	}}
}

// distanceRows have no peers: on Redis, every call of theirs waits.
func distanceRows() []row {
	targets := []target{figureOf(allotMetered.name, neverWaited, atLeast(99.9))}
	return []row{{
		name: "delay-paced", about: "one key, 1 ms added to each round trip, 5,000 requests/s under a limit of 10,000/s", maxRounds: 3,
		columns: []column{neverWaited, fromMemory, slowest}, targets: targets,
		entries: enter(distant{limit: limit{10_000, time.Second}, perSecond: 5000}, allotMetered),
	}, {
		name: "delay-flat-out", about: "one key under its limit, 1 ms added to each round trip, 1 goroutine", maxRounds: 3,
		columns: []column{neverWaited, fromMemory, slowest, timeWaited}, targets: targets,
		entries: enter(distant{limit: ample}, allotMetered),
	}}
}

func memoryRows(keys int) []row {
	// A node has most reason to remember a key that is exhausted. By default these
	// are fewer than allot has room for.
	cold := processMemory{limit: spent, keys: keys * 2 / 5}
	return []row{{
		name: "memory-redis", about: "used_memory for keys of 12 bytes, each asked for once", maxRounds: 1,
		columns: []column{keyBytes, usageBytes, keysCounted}, entries: enter(redisMemory{lasting}, onRedis...),
		targets: []target{figureOf(allotMetered.name, keyBytes, atMost(110)), figureOf(allotMetered.name, usageBytes, atMost(110))},
	}, {
		name: "memory-process", about: "live heap for each key that is kept; a cold one has spent its limit", maxRounds: 1,
		columns: []column{keyBytes, keysCounted, emptyKB},
		entries: append([]entry{
			enterAs("allot, cold", cold, allotMetered),
			enterAs("allot, hot", processMemory{limit: deep, keys: keys / 20, hot: true}, allotMetered),
		}, enter(cold, goLimiter, ululeMemory)...),
		targets: []target{figureOf("allot, cold", keyBytes, atMost(400)), figureOf("allot, hot", keyBytes, atMost(400))},
	}}
}

func scaleRows(keys int) []row {
	hot := func(n int) entry {
		return enterAs(fmt.Sprint(n, " keys"), flatOut{limit: deep, callers: 1, keys: shuffled(n), heat: n, long: true}, allotMetered)
	}
	least := func(n int) entry {
		return enterAs(fmt.Sprint("floor, ", n, " keys"), flatOut{limit: deep, callers: 1, keys: shuffled(n)}, floor)
	}
	var (
		fewKeys, manyKeys   = hot(keys / 100), hot(keys / 10)
		fewRules, manyRules = allotRuleFile(100), allotRuleFile(1000)
		unused              = enterAs("never used", idle{limit: deep}, allotMetered)
		used                = enterAs(fmt.Sprintf("after %d hot keys", keys/100), idle{deep, keys / 100}, allotMetered)
	)
	return []row{{
		name: "scale-keys", about: "hot keys of 60,000,000/minute in shuffled order, 1 goroutine", maxRounds: 3,
		columns: []column{nanos, redisCPU, fromMemory, heated, hotKeys}, entries: []entry{manyKeys, fewKeys, least(keys / 10), least(keys / 100)},
		targets: []target{timeOver(atMost(2), fewKeys.name)},
	}, {
		name: "scale-rules", about: "a request that meets 3 rules of a file, 1 goroutine", maxRounds: 3,
		columns: []column{nanos, allocations}, entries: enter(flatOut{limit: ample, callers: 1, keys: oneKey}, manyRules, fewRules),
		targets: []target{timeOver(atMost(2), fewRules.name)},
	}, {
		name: "idle", about: "the process's CPU while nobody calls", maxRounds: 1,
		columns: []column{coreShare, hotKeys}, entries: []entry{unused, used},
		targets: []target{figureOf(unused.name, coreShare, under(1)), figureOf(used.name, coreShare, under(1))},
	}}
}

func accuracyRows() []row {
	w := overload{limit: limit{1000, time.Second}, perSecond: 3000}
	frozen := w
	frozen.outage = true
	const method = `
  Excess is the most tokens over an exact bucket in any interval, allot's fallback included.
  A peer has a deadline of 100 ms and no retries. Its errors count as denials, and under
  "open" as admissions. ulule is a fixed window, which by design differs from a bucket.`
	columns := []column{excess, ofExact, failed, openExcess, openOfExact, slowest}
	return []row{{
		name: "accuracy-overload", about: "3,000 requests/s on one key of 1,000/s, over 4 nodes at 4:3:2:1" + method, maxRounds: 1,
		columns: columns, entries: enter(w, onRedis...),
		targets: []target{figureOf(allotMetered.name, excess, atMost(0))},
	}, {
		name: "accuracy-outage", about: "the overload, with Redis frozen for the middle third" + method, maxRounds: 1,
		columns: columns, entries: enter(frozen, onRedis...),
		targets: []target{figureOf(allotMetered.name, excess, atMost(float64(w.limit.n)))}, // one burst
	}}
}
