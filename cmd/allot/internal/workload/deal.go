package workload

import (
	"math/rand/v2"
	"slices"
	"time"
)

// Balancer spreads requests over nodes.
type Balancer struct {
	Weights []float64 // one for each node, all above 0
	InTurn  bool      // weighted round robin in place of random choice

	// LoseFirstAt, unless 0, is when the first node leaves. Its traffic then
	// goes to the others, of which there must be at least one.
	LoseFirstAt time.Duration
}

// Deal returns each node's part of a schedule.
func (b Balancer) Deal(plan Schedule, random *rand.Rand) []Schedule {
	parts := make([]Schedule, len(b.Weights))
	for i := range parts {
		parts[i] = Schedule{Keys: plan.Keys, Length: plan.Length}
	}
	if b.LoseFirstAt > 0 {
		parts[0].Length = b.LoseFirstAt
	}
	credit := make([]float64, len(b.Weights))
	for _, arrival := range plan.Arrivals {
		node := 0
		if b.LoseFirstAt > 0 && arrival.At >= b.LoseFirstAt {
			node = 1
		}
		if b.InTurn {
			node += nextInTurn(b.Weights[node:], credit[node:])
		} else {
			node += nextAtRandom(b.Weights[node:], random)
		}
		parts[node].Arrivals = append(parts[node].Arrivals, arrival)
	}
	return parts
}

// nextInTurn picks the node that is furthest behind its share.
func nextInTurn(weights, credit []float64) int {
	for i, w := range weights {
		credit[i] += w
	}
	next := slices.Index(credit, slices.Max(credit))
	credit[next] -= sum(weights)
	return next
}

func nextAtRandom(weights []float64, random *rand.Rand) int {
	point := random.Float64() * sum(weights)
	for i, w := range weights {
		if point -= w; point < 0 {
			return i
		}
	}
	return len(weights) - 1
}

func sum(weights []float64) (total float64) {
	for _, w := range weights {
		total += w
	}
	return total
}
