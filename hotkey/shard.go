package hotkey

const (
	// MaxShards is the most shards of one key.
	MaxShards = 64

	// SplitAbove is the Redis calls per second, from the whole fleet, that make a key
	// worth splitting. It is merged again below a quarter of that.
	SplitAbove = 5000

	// A key is split only into shards that each hold shardRequests requests, and merged
	// for a cost that a shard holds fewer than mergeRequests of.
	shardRequests = 32
	mergeRequests = 8

	// nodesPerShard bounds the leases in one record, and so a script's longest call.
	nodesPerShard = 256
	// With crowd nodes to a shard, each can keep to its own and the shards are still
	// evenly used.
	crowd = 16
)

// Shards returns into how many shards to split a key, given the number asked for, or
// zero to go by the servers and nodes. Below 2, the key is not split.
func Shards(asked, servers int, nodes, burst, cost int64) int {
	count := int64(asked)
	if asked == 0 {
		count = int64(servers) * ((nodes-1)/(nodesPerShard*int64(servers)) + 1)
	}
	return int(min(count, MaxShards, burst/cost/shardRequests))
}

// Fits reports whether a shard with the given burst can serve a cost.
func Fits(burst, cost int64) bool { return burst/mergeRequests >= cost }

// Pick returns the shard to ask first, from a number that is the node's own and a
// random one. A node of a large fleet keeps to one shard, so that it needs one lease.
func Pick(shards int, nodes int64, own, random uint64) (shard int, keeps bool) {
	if keeps = nodes >= crowd*int64(shards); keeps {
		random = own
	}
	return int(random % uint64(shards)), keeps
}
