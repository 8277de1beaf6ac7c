package main

// column is a kind of figure.
type column struct {
	heading  string
	decimals int
}

var (
	nanos       = column{"ns/decision", 1} // elapsed time over the decisions of all callers
	allocations = column{"allocs", 2}      // of the whole process, for each decision
	redisCPU    = column{"Redis CPU ns/decision", 0}
	redisShare  = column{"% of a Redis core", 1}
	fromMemory  = column{"% from memory", 3}
	hotKeys     = column{"hot at end", 0}
	heated      = column{"hot at start", 0} // before the warm-up

	neverWaited = column{"% under 1 ms", 3}
	timeWaited  = column{"% of time waiting", 1}
	slowest     = column{"slowest ms", 1}

	keyBytes    = column{"B/key", 1}
	usageBytes  = column{"MEMORY USAGE", 0}
	keysCounted = column{"keys", 0}
	emptyKB     = column{"kB with 1 key", 0}
	coreShare   = column{"% of a core", 3}

	excess      = column{"worst excess", 0}
	ofExact     = column{"% of exact", 1}
	failed      = column{"% errors", 1}
	openExcess  = column{"excess, open", 0}
	openOfExact = column{"% of exact, open", 1}

	// These spoil a sample, and are shown only if there are any.
	unexpected = column{"answers were not the expected one", 0}
	fellBack   = column{"decisions fell back", 0}
	neverHot   = column{"keys were not hot when the warm-up began", 0}
	flaws      = []column{unexpected, fellBack, neverHot}
)
