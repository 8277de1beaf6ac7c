package local

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"
)

// A key's level rises each time that what is left of it halves. From listedLevel on, the fleet
// list is told of each change of level.
const listedLevel, lastLevel, spentLevel = 2, 8, 9

func levelOf(l *Limit, w Watermarks) uint8 {
	left := l.Burst - (w.Sold - w.Returned)
	if left <= 0 {
		return spentLevel
	}
	return uint8(min(bits.Len64(uint64(l.Burst/left)), lastLevel))
}

// Sales is the usage of a Quota key, or of one period of a Calendar key.
type Sales struct {
	Name string // of its record
	Kind Kind
	Watermarks
	Ends  Micros // when it stops mattering
	Spent bool
}

// Ledger is the most usage that a node has heard of each Quota and Calendar key: from Redis's
// replies, and through the fleet list from other nodes. It is what the node puts back when Redis
// has lost data. It is safe for concurrent use.
type Ledger struct {
	size int

	mu       sync.Mutex
	entries  map[string]*sales
	unlisted []string // names that the fleet list should be told of

	// A newcomer has found no key worth less than itself. So the next few that are worth no more
	// need not look: in a flood of new keys, that would take longer than all else.
	refusedWorth int64
	refusals     int
}

type sales struct {
	Watermarks
	// own is the most that the node's own requests were told. After a loss, other nodes may have
	// sold more from a record that lacked these, and the two must be added up.
	own      Watermarks
	ends     Micros
	limit    *Limit        // of the node's own requests, the one that ends last; nil if it has made none
	heardAt  time.Duration // when it last rose
	kind     Kind
	level    uint8
	listing  listing
	byOthers bool // whether it last rose through the fleet list
	missed   bool // whether the record may have less
}

// listing is what the fleet list has of a key.
type listing uint8

const (
	notListed listing = iota
	listed            // all that the node knows
	outdated          // less, but about as much
	toBeListed
)

// NewLedger returns a ledger of up to size keys.
func NewLedger(size int) *Ledger { return &Ledger{size: size} }

// Observe takes in a record's reply to one of the node's requests. It reports whether the fleet
// list should be told.
func (g *Ledger) Observe(name string, l *Limit, reply *Reply, now time.Duration) (due bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	told := Sales{Name: name, Kind: l.Kind, Watermarks: reply.Watermarks, Ends: l.Until + QuotaGrace}
	if l.Kind == Calendar {
		told.Ends = g.periodEnd(name, l, reply)
	}
	e, rose := g.raise(&told, now)
	if e == nil {
		return false
	}
	if e.limit == nil || l.Until >= e.limit.Until {
		e.limit = l
	}
	e.own.raise(told.Watermarks)
	e.missed = told.Sold < e.Sold
	level := levelOf(l, e.Watermarks)
	limitWasLowered := e.listing == notListed && level > e.level
	if !rose && !limitWasLowered {
		return false
	}
	belongsInList := level >= listedLevel || e.listing != notListed
	due = belongsInList && level != e.level
	e.level, e.byOthers = level, false
	switch {
	case due:
		g.unlist(name, e)
	case e.listing == listed:
		e.listing = outdated
	}
	return due
}

// periodEnd is that of a calendar's period, as its record has it.
func (g *Ledger) periodEnd(name string, l *Limit, reply *Reply) Micros {
	if e := g.entries[name]; e != nil && e.Since == reply.Watermarks.Since {
		return e.ends
	}
	_, end := l.Window(reply.Now)
	return end
}

// Merge takes in an entry of the fleet list.
func (g *Ledger) Merge(told Sales, now time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e, rose := g.raise(&told, now)
	if e == nil {
		return
	}
	e.byOthers = e.byOthers || rose
	switch {
	case e.Sold == told.Sold && e.Returned == told.Returned:
		e.listing, e.level = listed, listedLevel
		if told.Spent {
			e.level = spentLevel
		} else if e.limit != nil {
			e.level = levelOf(e.limit, e.Watermarks)
		}
	case e.listing == notListed:
		e.listing = outdated
	}
}

// raise returns the entry for some sales, or nil if there is none, and reports whether they were news.
func (g *Ledger) raise(told *Sales, now time.Duration) (e *sales, rose bool) {
	e = g.entries[told.Name]
	switch {
	case e != nil && told.Kind == Calendar && told.Since < e.Since:
		return nil, false
	case e != nil && told.Kind == Calendar && told.Since > e.Since:
		*e = sales{kind: Calendar, Watermarks: Watermarks{Since: told.Since}}
	case e == nil && (told.Sold == 0 || !g.makeRoom(told)):
		return nil, false
	case e == nil:
		e = &sales{kind: told.Kind}
		g.entries[told.Name] = e
	}
	rose, e.ends = e.raise(told.Watermarks), max(e.ends, told.Ends)
	if rose {
		e.heardAt = now
	}
	return e, rose
}

// raise takes in other watermarks of the same record, and reports whether they are higher.
func (w *Watermarks) raise(told Watermarks) (rose bool) {
	rose = told.Sold > w.Sold || told.Returned > w.Returned
	if told.Sold > w.Sold {
		w.Sold, w.Since = told.Sold, told.Since
	}
	w.Returned = max(w.Returned, told.Returned)
	return rose
}

// worth orders the keys by how much it matters to remember them: quotas above spent calendars
// above the others, and then by their sales.
func worth(kind Kind, spent bool, sold int64) int64 {
	switch {
	case kind == Quota:
		return 2*MaxUsage + sold
	case spent:
		return MaxUsage + sold
	}
	return sold
}

// makeRoom forgets, if it must, the least of a few keys. It reports false if that is the newcomer.
func (g *Ledger) makeRoom(newcomer *Sales) bool {
	if g.entries == nil {
		g.entries = map[string]*sales{}
	}
	if len(g.entries) < g.size {
		return true
	}
	victim, least, tried := "", worth(newcomer.Kind, newcomer.Spent, newcomer.Sold), 0
	if g.refusals > 0 && least <= g.refusedWorth {
		g.refusals--
		return false
	}
	for name, e := range g.entries {
		if w := worth(e.kind, e.level == spentLevel, e.Sold); w < least {
			victim, least = name, w
		}
		tried++
		if tried == evictTrial {
			break
		}
	}
	if victim == "" {
		g.refusedWorth, g.refusals = least, evictTrial*evictTrial
		return false
	}
	delete(g.entries, victim)
	return true
}

// Complete gives a request to a record the highest watermarks, unless it has some. Those of most
// calendars stay behind: requests that are alike cost Redis less.
func (g *Ledger) Complete(name string, q *Request, date Micros) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch e := g.entries[name]; {
	case e == nil || q.Watermarks != Watermarks{}:
	case date >= e.ends:
		delete(g.entries, name)
	case e.kind == Quota || e.listing != notListed || e.missed:
		q.Watermarks, q.SecondHand = e.Watermarks, e.limit == nil
	}
}

// Snapshot returns the usage of a record for a share to start from. That is last, which may be nil,
// unless other nodes have told of more since.
func (g *Ledger) Snapshot(name string, l *Limit, last *Snapshot) *Snapshot {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.entries[name]
	if e == nil || last != nil && (!e.byOthers || e.heardAt < last.Sent) {
		return last
	}
	used := e.Sold - e.Returned
	return &Snapshot{Limit: l, Sent: e.heardAt, Usage: Usage{Used: used, Until: e.ends}, reachable: max(l.Burst-used, 0)}
}

func (g *Ledger) unlist(name string, e *sales) {
	if e.listing != toBeListed {
		e.listing = toBeListed
		g.unlisted = append(g.unlisted, name)
	}
	if len(g.unlisted) > 2*g.size { // the list is away, and most of these have been forgotten
		g.dropForgotten()
	}
}

func (g *Ledger) dropForgotten() {
	g.unlisted = slices.DeleteFunc(g.unlisted, func(name string) bool { return g.entries[name] == nil })
}

// Unlist notes that the fleet list may lack the sales of a record.
func (g *Ledger) Unlist(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e := g.entries[name]; e != nil {
		g.unlist(name, e)
	}
}

// UnlistAll notes that it may lack any that it had.
func (g *Ledger) UnlistAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unlistIf(func(e *sales) bool { return e.listing != notListed })
}

// HandOver has the fleet list told of every quota that only this node may know of, as it leaves:
// the most sold first.
func (g *Ledger) HandOver() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unlistIf(func(e *sales) bool { return e.kind == Quota && e.listing != listed })
	g.dropForgotten()
	slices.SortFunc(g.unlisted, func(a, b string) int {
		return cmp.Or(cmp.Compare(g.entries[b].Sold, g.entries[a].Sold), cmp.Compare(a, b))
	})
}

func (g *Ledger) unlistIf(test func(*sales) bool) {
	for name, e := range g.entries {
		if test(e) {
			g.unlist(name, e)
		}
	}
}

// TakeUnlisted returns up to most of the sales that the fleet list should be told of, and takes
// them to be in it from now on.
func (g *Ledger) TakeUnlisted(most int) (taken []Sales) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(taken) < most && len(g.unlisted) > 0 {
		name := pop(&g.unlisted)
		if e := g.entries[name]; e != nil && e.listing == toBeListed {
			e.listing = listed
			taken = append(taken, Sales{name, e.kind, e.Watermarks, e.ends, e.level == spentLevel})
		}
	}
	return taken
}

// Doubt notes that records may have lost what the node has heard of them since some time. For
// those that pass a test and that the node has used itself, it returns the charges of nothing that
// carry its watermarks: the quotas first, and of those the largest.
func (g *Ledger) Doubt(since time.Duration, date Micros, test func(name string) bool) (doubted []Debt) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, e := range g.entries {
		if e.limit != nil && e.heardAt >= since && date < e.ends && test(name) {
			e.missed = true
			doubted = append(doubted, Debt{NewTarget(name, e.limit), Request{Op: Charge, Watermarks: e.own}})
		}
	}
	slices.SortFunc(doubted, func(a, b Debt) int {
		return cmp.Or(cmp.Compare(a.Limit.Span(), b.Limit.Span()), cmp.Compare(b.Limit.Burst, a.Limit.Burst), cmp.Compare(a.Name, b.Name))
	})
	return doubted
}

// Len is the number of keys.
func (g *Ledger) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.entries)
}

// Sweep forgets the sales that no longer matter, and reports whether any are left.
func (g *Ledger) Sweep(date Micros) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.entries, func(_ string, e *sales) bool { return date >= e.ends })
	if len(g.entries) == 0 {
		g.entries = nil
	}
	return g.entries != nil
}
