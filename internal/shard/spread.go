package shard

import (
	"context"
	"slices"

	"github.com/allot/allot/local"
)

// Part is a change, or a part of one, and the record that it is for.
type Part struct {
	local.Target
	Request local.Request
}

// Redirect returns where a change must go that a record has said belongs elsewhere: from a
// shard that is not open to its home, and from a home that is split to its shards. It waits
// for Redis.
func (r *Router) Redirect(from local.Target, q local.Request) ([]Part, error) {
	key := Key{Target: Home(from)}
	if s := r.find(key.Key); s != nil {
		key.Shards = s.key.Load().Shards
	}
	budget := r.link.Budget(context.Background(), r.link.Clock.Now())
	if err := r.Refresh(&budget, key); err != nil {
		return nil, err
	}
	shards := r.Shards(key)
	if shards == nil || from.Limit.Whole != nil {
		return []Part{{key.Target, q}}, nil
	}

	var parts []Part
	if !q.Op.MovesTokens() {
		for _, shard := range shards {
			parts = append(parts, Part{shard, q})
		}
		return parts, nil
	}
	for i, cost := range apportion(q.Cost, r.capacities(shards, q.Op), int(r.link.Clock.Random()%uint64(len(shards)))) {
		if cost > 0 {
			q.Cost, q.Taken = cost, cost
			parts = append(parts, Part{shards[i], q})
		}
	}
	return parts, nil
}

// capacities returns how much of a change each shard can take: of a refund what it has used,
// and of a charge what it has left.
func (r *Router) capacities(shards []local.Target, op local.Op) []int64 {
	replies, _ := r.link.Ask(shards, func(int) local.Request { return local.Request{Op: local.Peek, Cost: 1} }) // the others stand in for one that is away
	capacities := make([]int64, len(shards))
	for i, reply := range replies {
		switch {
		case reply.Now == 0:
		case op == local.Refund:
			capacities[i] = reply.Spent(shards[i].Limit)
		default:
			capacities[i] = max(reply.Left, 0)
		}
	}
	return capacities
}

// apportion divides a cost among shards, always to those with the most capacity left. What
// exceeds them all is divided evenly, with the remainder from the shard turn on.
func apportion(cost int64, capacities []int64, turn int) []int64 {
	excessOver := func(level int64) (sum int64) {
		for _, c := range capacities {
			sum += max(c-level, 0)
		}
		return sum
	}
	low, high := int64(0), slices.Max(capacities) // the lowest level to which cost can bring them all
	for low < high {
		if middle := (low + high) / 2; excessOver(middle) <= cost {
			high = middle
		} else {
			low = middle + 1
		}
	}
	parts, rest := make([]int64, len(capacities)), cost-excessOver(low)
	for i, c := range capacities {
		parts[i] = max(c-low, 0)
		switch {
		case low == 0:
			parts[i] += local.Part(rest, (i+turn)%len(parts), len(parts))
		case rest > 0 && c >= low:
			parts[i]++
			rest--
		}
	}
	return parts
}
