package local

import (
	"iter"
	"math/bits"
)

// index finds a shard's entries by key, and lists those that owe. The entries
// carry the links. Two maps would take 170 bytes more for each, because a map
// whose keys keep changing grows to twice what it holds and more.
type index struct {
	chains []*entry // a power of two of them, or none
	count  int
	cursor int // the chain at which the next walk starts

	owing []*entry
	turn  int // the next of owing to be visited
}

func (x *index) chain(hash, check uint64) **entry {
	i, _ := bits.Mul64((hash+check*0xbf58476d1ce4e5b9)*0x9e3779b97f4a7c15, uint64(len(x.chains)))
	return &x.chains[i]
}

func (x *index) find(key Key) *entry {
	if x.count == 0 {
		return nil
	}
	e := *x.chain(key.Hash, key.Check)
	for e != nil && e.key() != key {
		e = e.next
	}
	return e
}

// add makes an entry for a key that has none.
func (x *index) add(key Key) *entry {
	if x.count == len(x.chains) {
		old := *x
		x.chains = make([]*entry, max(2*x.count, 8))
		for e := range old.walk() {
			x.link(e)
		}
	}
	e := &entry{hash: key.Hash, check: key.Check, group: key.Group}
	x.link(e)
	x.count++
	return e
}

func (x *index) link(e *entry) {
	head := x.chain(e.hash, e.check)
	e.next, *head = *head, e
}

func (x *index) remove(e *entry) {
	x.unlist(e)
	link := x.chain(e.hash, e.check)
	for *link != e {
		link = &(*link).next
	}
	*link = e.next
	x.count--
}

// walk visits every entry, starting after the chain in which the last walk stopped.
// The entry that is being visited may be removed.
func (x *index) walk() iter.Seq[*entry] {
	return func(visit func(*entry) bool) {
		for range x.chains {
			x.cursor = (x.cursor + 1) & (len(x.chains) - 1)
			for e := x.chains[x.cursor]; e != nil; {
				next := e.next
				if !visit(e) {
					return
				}
				e = next
			}
		}
	}
}

// debtor returns the entry for key if it is listed as owing.
func (x *index) debtor(key Key) *entry {
	if e := x.find(key); e != nil && e.listed > 0 {
		return e
	}
	return nil
}

func (x *index) list(e *entry) {
	if e.listed == 0 {
		x.owing = append(x.owing, e)
		e.listed = int32(len(x.owing))
	}
}

func (x *index) unlist(e *entry) {
	if e.listed == 0 {
		return
	}
	end := len(x.owing) - 1
	last := x.owing[end]
	x.owing[e.listed-1], last.listed = last, e.listed
	x.owing[end] = nil
	x.owing = x.owing[:end]
	e.listed = 0
}

// eachDebtor visits up to most of the entries that owe, going on from the last
// call. The entry that is being visited may be taken off the list.
func (x *index) eachDebtor(most int, visit func(*entry)) {
	for range min(most, len(x.owing)) {
		// Going backwards, the entry that fills a gap has just had its turn.
		x.turn--
		if x.turn < 0 || x.turn >= len(x.owing) {
			x.turn = len(x.owing) - 1
		}
		visit(x.owing[x.turn])
	}
}
