package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

// loadFlags is the command line of "allot load", as typed.
type loadFlags struct {
	given func(flag string) bool

	kind, limit string
	burst       int64
	noLease     bool
	timeout     time.Duration

	redis   string
	nodes   int
	weights []float64
	inTurn  bool
	killAt  time.Duration
	outage  []time.Duration

	rate     float64
	shape    string
	floodAt  time.Duration
	keys     int
	cost     int64
	duration time.Duration
	trace    string
	speed    float64
	seed     uint64

	json bool
	svg  string
}

func (f *loadFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags = false
	f.given = set.Changed

	set.StringVar(&f.kind, "kind", string(limitspec.TokenBucket), limitspec.Kinds)
	set.StringVar(&f.limit, "limit", "1000/s", "each key's limit, such as 50000/s or 12/hour; for a quota, a count")
	set.Int64Var(&f.burst, "burst", 0, "a token bucket's capacity (default: the limit's count)")
	set.BoolVar(&f.noLease, "no-lease", false, "have Redis grant every request")
	set.DurationVar(&f.timeout, "timeout", 0, "longest a decision waits on Redis (default: the library's)")

	redisFlag(cmd, &f.redis)
	set.IntVar(&f.nodes, "nodes", 4, "number of processes")
	set.Float64SliceVar(&f.weights, "weights", nil, "each node's share of the load, a `list` such as 70,15,10,5; implies --nodes")
	set.Lookup("weights").DefValue = "" // not "[]"
	set.BoolVar(&f.inTurn, "in-turn", false, "deal requests to the nodes in turn, not at random")
	set.DurationVar(&f.killAt, "kill-at", 0, "kill the first node this far into the run; the others take its load")
	set.DurationSliceVar(&f.outage, "outage", nil, "cut the nodes' own connections to Redis between the times `FROM,TO`, such as 4s,6s")
	set.Lookup("outage").DefValue = ""

	set.Float64Var(&f.rate, "rate", 2000, "requests a second, over all nodes and keys")
	set.StringVar(&f.shape, "shape", string(workload.Steady), "steady, spikes, flood or even")
	set.DurationVar(&f.floodAt, "flood-at", 0, "when the flood begins (default: for the last quarter)")
	set.IntVar(&f.keys, "keys", 1, "number of keys, equally busy")
	set.Int64Var(&f.cost, "cost", 1, "tokens that each request asks for")
	set.DurationVar(&f.duration, "duration", 5*time.Second, "length of the run; a trace runs to its end unless this is given")
	set.StringVar(&f.trace, "trace", "", "replay a CSV `file` with the columns seconds,key[,cost]")
	set.Float64Var(&f.speed, "speed", 1, "replay the trace this many times as fast")
	set.Uint64Var(&f.seed, "seed", 1, "seed for arrivals, keys and dealing")

	set.BoolVar(&f.json, "json", false, "print the report as JSON")
	set.StringVar(&f.svg, "svg", "", "draw the run as a chart in this `file`")

	completeWords(cmd, "kind", kindNames()...)
	completeWords(cmd, "shape", "steady", "spikes", "flood", "even")
	_ = cmd.MarkFlagFilename("trace", "csv", "tsv", "txt")
	_ = cmd.MarkFlagFilename("svg", "svg")
}
