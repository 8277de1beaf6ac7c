package fair

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

const (
	evictionSample = 8 // tenants, of which the one that asks for least is forgotten
	maxCrowds      = 8 // priorities whose forgotten tenants still count
)

// Party is who a request is for. Its zero value is that of a plain request.
type Party struct {
	Priority int
	Tenant   string
	Weight   int64 // zero means 1
}

// IsPlain reports whether the party is the zero value.
func (p Party) IsPlain() bool { return p.Priority == 0 && p.Tenant == "" && p.Weight == 0 }

// ID names a tenant at one priority, alike on every node. Nobody can choose a name so as to
// spend another's share.
type ID struct {
	Priority int64
	Hash     uint64
}

var plainID = ID{Hash: hashName("")}

func hashName(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return max(binary.LittleEndian.Uint64(sum[:]), group+1)
}

// ID returns the name of the party's account.
func (p Party) ID() ID {
	if p.Tenant == "" {
		return ID{int64(p.Priority), plainID.Hash}
	}
	return ID{int64(p.Priority), hashName(p.Tenant)}
}

// accounts is a bounded table of tenants. Those that it has forgotten count as a crowd.
type accounts struct {
	list   []*Account
	byID   map[ID]*Account
	hand   int // where the next search for one to forget starts
	crowds []Demand
}

// add puts in an account, in place of another if there are most already.
func (t *accounts) add(a *Account, most int, memory float64) {
	if len(t.list) >= most {
		t.evict(memory)
	}
	if t.byID == nil {
		t.byID = map[ID]*Account{}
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

	i := slices.IndexFunc(t.crowds, func(d Demand) bool { return d.Priority == gone.id.Priority })
	switch {
	case i >= 0:
		t.crowds[i].Rate += demand(gone)
		t.crowds[i].Weight += gone.weight
	case len(t.crowds) < maxCrowds:
		t.crowds = append(t.crowds, Demand{gone.id.Priority, group, demand(gone), gone.weight})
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
		t.list, t.byID = append([]*Account(nil), t.list...), make(map[ID]*Account, len(t.list))
		for _, a := range t.list {
			t.byID[a.id] = a
		}
	}
}
