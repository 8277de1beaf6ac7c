package local_test

import (
	"container/heap"
	"time"

	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

// fleet is a model of nodes that share one record over a network, on virtual time.
type fleet struct {
	dice
	faults
	limit  *local.Limit
	record local.Record
	nodes  []*node

	now    time.Duration
	agenda agenda
	watch  func() // called after each event

	noLease  bool
	leases   int // ever made
	calls    int // sent to the record
	admitted []audit.Admission
	tokens   int64 // admitted in all
}

// faults are the chances of what may go wrong.
type faults struct {
	// To a message, each way.
	lost, late, repeated float64
	delay                time.Duration // the most by which it is late
	unheard              float64       // it is a reply, and lost
	exploited            float64       // a flood follows one that came late

	// To a node, in place of a request.
	crash, pause, reserving, direct float64
	rush                            float64 // many requests, which make the next lease larger than the last
	hasty                           float64 // a renewal or the end of a lease, even with one under way
}

const oneWay = 250 * time.Microsecond

func newFleet(d dice, l *local.Limit, nodes int) *fleet {
	f := &fleet{dice: d, limit: l}
	for range nodes {
		f.nodes = append(f.nodes, newNode(f))
	}
	return f
}

// at schedules do, on a whole microsecond so that the record and the judge read
// the same time.
func (f *fleet) at(when time.Duration, do func()) {
	f.agenda.added++
	heap.Push(&f.agenda, event{local.Ceil(max(when, f.now)).Duration(), f.agenda.added, do})
}

func (f *fleet) runUntil(end time.Duration) {
	for len(f.agenda.events) > 0 && f.agenda.events[0].when <= end {
		e := heap.Pop(&f.agenda).(event)
		f.now = e.when
		if e.do(); f.watch != nil {
			f.watch()
		}
	}
	f.now = end
}

// send carries q to the record and its reply back, any number of times.
func (f *fleet) send(q local.Request, receive func(*local.Reply)) {
	f.calls++
	f.carry(func() {
		reply := f.record.Apply(date(f.now), &q)
		if !f.chance(f.unheard) {
			f.carry(func() { receive(&reply) })
		}
	})
}

func (f *fleet) carry(deliver func()) {
	delay := oneWay
	if f.chance(f.late) {
		delay += f.upTo(f.delay)
	}
	if !f.chance(f.lost) {
		f.deliver(delay, deliver)
	}
	if f.chance(f.repeated) {
		f.deliver(delay+f.upTo(f.delay), deliver)
	}
}

func (f *fleet) deliver(delay time.Duration, arrive func()) {
	f.at(f.now+delay, arrive)
	if delay > oneWay && f.now < chaosEnds && f.chance(f.exploited) {
		f.at(f.now+delay+pick(f.dice, 0, f.upTo(local.LeaseLife.Duration())), f.flood)
	}
}

func (f *fleet) admit(since time.Duration, cost int64) {
	f.tokens += cost
	a := audit.Admission{Before: nanos(since), After: nanos(f.now), Cost: cost}
	if last := len(f.admitted) - 1; last >= 0 && f.admitted[last].Before == a.Before && f.admitted[last].After == a.After {
		f.admitted[last].Cost += cost
	} else {
		f.admitted = append(f.admitted, a)
	}
}

type event struct {
	when  time.Duration
	order int
	do    func()
}

type agenda struct {
	events []event
	added  int
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }
func (a *agenda) Push(e any)    { a.events = append(a.events, e.(event)) }

func (a *agenda) Less(i, j int) bool {
	x, y := &a.events[i], &a.events[j]
	return x.when < y.when || x.when == y.when && x.order < y.order
}

func (a *agenda) Pop() any {
	e := a.events[len(a.events)-1]
	a.events = a.events[:len(a.events)-1]
	return e
}
