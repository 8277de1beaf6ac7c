package fair

import (
	"cmp"
	"maps"
	"slices"
)

// fleetDemand is the reports of all nodes, added up.
type fleetDemand struct {
	demands []Demand
	named   map[ID]int // the place of each in demands
	total   float64
	taken   float64 // tokens a second
	owed    float64 // tokens that tenants have taken ahead of their shares
	cost    float64 // of the largest recent request
	spread  float64 // over how many nodes a tenant in a group is, on average
}

func addUp(reports []Report) fleetDemand {
	f := fleetDemand{named: map[ID]int{}, spread: spreadOf(reports)}
	for _, r := range reports {
		f.cost = max(f.cost, r.Cost)
		f.taken += r.Taken
		f.owed += r.Owed
		for _, d := range r.Demands {
			f.add(d)
		}
	}
	return f
}

func (f *fleetDemand) add(d Demand) {
	f.total += d.Rate
	id := ID{d.Priority, d.Tenant}
	switch i, known := f.named[id]; {
	case known:
		f.demands[i].Rate += d.Rate
		f.demands[i].Weight = max(f.demands[i].Weight, d.Weight)
		return
	case d.Tenant == group:
		d.Weight /= f.spread // or a tenant would count once for each of its nodes
	default:
		f.named[id] = len(f.demands)
	}
	f.demands = append(f.demands, d)
}

// spreadOf finds in how many samples each of the lowest hashes is. A node that has such a
// tenant in a group has it in its sample too.
func spreadOf(reports []Report) float64 {
	nodes := map[uint64]int{}
	for _, r := range reports {
		for _, tenant := range r.Sample {
			nodes[tenant]++
		}
	}
	lowest := slices.Sorted(maps.Keys(nodes))[:min(len(nodes), sampleSize)]
	sum := 0
	for _, tenant := range lowest {
		sum += nodes[tenant]
	}
	return max(float64(sum)/float64(max(len(lowest), 1)), 1)
}

// of returns the demand across the fleet of a tenant that asks for so much on this node.
func (f *fleetDemand) of(id ID, here float64) float64 {
	if i, known := f.named[id]; known {
		return max(f.demands[i].Rate, here)
	}
	return here * f.spread
}

// isLone reports whether one tenant has the key to itself.
func (f *fleetDemand) isLone() bool { return len(f.demands) == len(f.named) && len(f.named) <= 1 }

// isPlain reports whether no request has had a priority or a tenant.
func (f *fleetDemand) isPlain() bool {
	_, hasPlain := f.named[plainID]
	return len(f.demands) == 0 || hasPlain && f.isLone()
}

// division is where a supply runs out. Higher priorities get all that they ask for, and lower
// ones nothing. Within the priority, no tenant gets more than its weight times the level.
type division struct {
	priority int64
	level    float64
	safe     float64 // a higher level, for the tenants that ask for less than it
	modest   float64 // the demand of those who get all that they ask for
}

// divide returns the weighted max-min division of a supply, unless that is enough for all.
func divide(demands []Demand, supply float64) (d division, short bool) {
	rest := slices.SortedFunc(slices.Values(demands), func(a, b Demand) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rate/a.Weight, b.Rate/b.Weight))
	})
	// weights[i] is that of rest[i] and of all after it with its priority.
	weights := make([]float64, len(rest))
	for i, d := range slices.Backward(rest) {
		weights[i] = d.Weight
		if i+1 < len(rest) && rest[i+1].Priority == d.Priority {
			weights[i] += weights[i+1]
		}
	}
	var modest float64
	for i, d := range rest {
		if level := max(supply-modest, 0) / weights[i]; d.Rate > level*d.Weight {
			return division{priority: d.Priority, level: level, modest: modest}, true
		}
		modest += d.Rate
	}
	return division{}, false
}

// divideWithin is divide for a supply that may have been cut below the rate, to build up a
// reserve. Only those pay for that whom the rate has no room for either.
func divideWithin(demands []Demand, supply, rate float64) (d division, short bool) {
	if supply >= rate {
		return divide(demands, supply)
	}
	atRate, short := divide(demands, rate)
	d = division{priority: atRate.priority, safe: atRate.level}
	if cut, _ := divide(demands, supply); cut.priority == d.priority {
		d.level = cut.level
	}
	return d, short
}

// share is how much a tenant of the division's priority may take on a node that has some of its
// demand. One above the level has the node's part of that. One below may grow to it on any node.
func (d division) share(weight, here, everywhere float64) float64 {
	if most := d.most(weight); everywhere <= most {
		return here + most - everywhere
	}
	return d.level * weight * here / everywhere
}

// most is the demand up to which a tenant of the division's priority is not held back.
func (d division) most(weight float64) float64 {
	return max(d.level, d.safe) * weight
}
