package fair

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
	"time"
)

const (
	evictionSample = 8  // tenants, of which the one that asks for least is forgotten
	maxCrowds      = 8  // priorities whose forgotten tenants still count
	silentRequests = 4  // a tenant that has been silent for long is taken to ask for no more in that time
	leastSlots     = .2 // demand for less of a slot is none
)

// Party is who a request is for. Its zero value is that of a plain request.
type Party struct {
	Priority int
	Tenant   string
	Weight   int64 // zero means 1
}

// IsPlain reports whether the party is the zero value.
func (p Party) IsPlain() bool { return p.Priority == 0 && p.Tenant == "" && p.Weight == 0 }

// tenantID names a tenant at one priority, alike on every node. Nobody can choose a name so as to
// spend another's share.
type tenantID struct {
	priority int64
	hash     uint64
}

var plainID = tenantID{hash: hashName("")}

func hashName(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return max(binary.LittleEndian.Uint64(sum[:]), group+1)
}

func (p Party) id() tenantID {
	if p.Tenant == "" {
		return tenantID{int64(p.Priority), plainID.hash}
	}
	return tenantID{int64(p.Priority), hashName(p.Tenant)}
}

// allowance is a token bucket that admits any cost while it is not in debt.
type allowance struct {
	rate, credit float64
	at           time.Duration
}

func (a *allowance) refill(now time.Duration, most float64) {
	a.credit = min(a.credit+a.rate*max(now-a.at, 0).Seconds(), most)
	a.at = max(a.at, now)
}

// wait is the time until it is out of debt.
func (a *allowance) wait() float64 {
	if a.credit >= 0 {
		return 0
	}
	return -a.credit / a.rate // infinite without a rate
}

// Account is what a gate knows of one tenant, at one priority, on this node.
type Account struct {
	gate   *Gate
	id     tenantID
	weight float64

	asked      float64 // since the last measurement: tokens, or slots that it did not get
	demand     float64 // on average
	cost       float64 // of its last request
	lastSeen   time.Duration
	waitsUntil time.Duration // see [Gate.Backlog]
	held       int32         // slots
	peak       int32         // of held, since the last measurement

	share    allowance     // of slots, only the rate counts
	isOver   bool          // whether it asks for more than that
	promised time.Duration // when it was last told that its share would have room, or zero
}

// measure takes the last span into the average, of which it becomes a fraction.
func (a *Account) measure(elapsed, fraction float64, slots bool) {
	if slots {
		latest := float64(a.peak) + a.asked
		a.demand = max(a.demand+fraction*(latest-a.demand), latest)
	} else {
		a.demand += fraction * (a.asked/elapsed - a.demand) // refunds may take it below zero for a while
	}
	a.asked, a.peak = 0, a.held
}

// wants is the tenant's demand, which falls faster than the average once it has stopped.
func (a *Account) wants(now time.Duration, g *gauge) float64 {
	switch silence := (now - a.lastSeen).Seconds(); {
	case now < a.waitsUntil:
		return max(a.demand, g.rate())
	case silence > g.memory()/2 && g.countsSlots():
		return max(float64(a.held), min(math.Ceil(a.demand-leastSlots), 1))
	case g.countsSlots():
		return max(a.demand, 1)
	case silence > g.memory()/2:
		return max(min(a.demand, silentRequests*a.cost/silence), 0)
	}
	return max(a.demand, 0)
}

// accounts is a bounded table of tenants. Those that it has forgotten count as a crowd.
type accounts struct {
	list   []*Account
	byID   map[tenantID]*Account
	hand   int // where the next search for one to forget starts
	crowds []Demand
}

// add puts in an account, in place of another if there are most already.
func (t *accounts) add(a *Account, most int, memory float64) {
	if len(t.list) >= most {
		t.evict(memory)
	}
	if t.byID == nil {
		t.byID = map[tenantID]*Account{}
	}
	t.list, t.byID[a.id] = append(t.list, a), a
}

func (t *accounts) evict(memory float64) {
	demand := func(a *Account) float64 { return max(a.demand+a.asked/memory, 0) }
	size := func(i int) float64 { return demand(t.list[i]) + float64(t.list[i].held) }
	least := t.hand % len(t.list)
	for range evictionSample {
		t.hand = (t.hand + 1) % len(t.list)
		if size(t.hand) < size(least) {
			least = t.hand
		}
	}
	gone, last := t.list[least], len(t.list)-1
	t.list[least], t.list[last] = t.list[last], nil
	t.list = t.list[:last]
	delete(t.byID, gone.id)

	i := slices.IndexFunc(t.crowds, func(d Demand) bool { return d.Priority == gone.id.priority })
	switch {
	case i >= 0:
		t.crowds[i].Rate += demand(gone)
		t.crowds[i].Weight += gone.weight
	case len(t.crowds) < maxCrowds:
		t.crowds = append(t.crowds, Demand{gone.id.priority, group, demand(gone), gone.weight})
	}
}

// trim forgets the idle accounts, and any others beyond most. A fraction of each crowd fades.
func (t *accounts) trim(isIdle func(*Account) bool, most int, memory, fraction float64) {
	for i := range t.crowds {
		t.crowds[i].Rate *= 1 - fraction
		t.crowds[i].Weight *= 1 - fraction
	}
	t.crowds = slices.DeleteFunc(t.crowds, func(d Demand) bool { return d.Weight < 0.1 })
	t.list = slices.DeleteFunc(t.list, func(a *Account) bool {
		idle := isIdle(a)
		if idle {
			delete(t.byID, a.id)
		}
		return idle
	})
	for len(t.list) > most {
		t.evict(memory)
	}
	if cap(t.list) > 3*len(t.list) { // neither a slice nor a map shrinks by itself
		t.list, t.byID = append([]*Account(nil), t.list...), make(map[tenantID]*Account, len(t.list))
		for _, a := range t.list {
			t.byID[a.id] = a
		}
	}
}
