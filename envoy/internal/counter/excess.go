package counter

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	chargeEvery   = 250 * time.Millisecond
	chargesAtOnce = 64
	// forgetAfter is how long a key is remembered as over, without a hit.
	forgetAfter = time.Minute
	// maxOver is how many are, and maxKeyBytes how long each may be. Any other's hits are charged one by one.
	maxOver     = 100_000
	maxKeyBytes = 512
)

// excess charges denied hits. A cost, and the hit that takes a key over its limit, are charged before
// they are answered. Later single hits matter only to a negative hit or a higher limit, so they are
// added up and charged a few times a second: a flood on a key that is over does not reach Redis.
type excess struct {
	timeout time.Duration
	stop    context.CancelFunc
	stopped chan struct{}

	mu   sync.Mutex
	over map[record]*debt
}

// debt is the denied hits on a key that have not been charged.
type debt struct {
	hits    int64
	limit   int64     // that denied them
	ends    time.Time // their window
	lastHit time.Time
}

func newExcess(timeout time.Duration) *excess {
	running, stop := context.WithCancel(context.Background())
	e := &excess{timeout: timeout, stop: stop, stopped: make(chan struct{}), over: map[record]*debt{}}
	go func() {
		defer close(e.stopped)
		for running.Err() == nil {
			select {
			case <-running.Done():
			case <-time.After(chargeEvery):
			}
			e.chargeAll()
		}
	}()
	return e
}

func (e *excess) close() {
	e.stop()
	<-e.stopped
}

// add counts a denied hit. It returns the charge, if that is made now.
func (e *excess) add(rec record, hit *Hit, count *Count) *step {
	now := time.Now()
	added := debt{hits: hit.cost(), limit: hit.limit(), ends: now.Add(count.Reset), lastHit: now}
	if e.keep(rec, added, count.Room > 0 || hit.N > 1) {
		return nil
	}
	return e.charge(rec, added)
}

// keep notes that a key is over. If that was known, it keeps hits that are not urgent for later,
// and reports that.
func (e *excess) keep(rec record, added debt, urgent bool) (kept bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := e.over[rec]
	if d == nil || !added.lastHit.Before(d.ends) {
		if d != nil || len(e.over) < maxOver && len(rec.key) <= maxKeyBytes {
			e.over[rec] = &debt{limit: added.limit, ends: added.ends, lastHit: added.lastHit}
		}
		return false
	}
	if urgent {
		return false
	}
	d.hits, d.lastHit = min(d.hits+added.hits, maxHits), added.lastHit
	return true
}

// isOver reports whether a key is known to be over a hit's limit.
func (e *excess) isOver(rec record, hit *Hit) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := e.over[rec]
	return d != nil && hit.limit() <= d.limit && time.Now().Before(d.ends)
}

// clear forgets that a key is over. It returns the charge of its denied hits, or nil.
func (e *excess) clear(rec record) *step {
	e.mu.Lock()
	d := e.over[rec]
	delete(e.over, rec)
	e.mu.Unlock()
	if d == nil {
		return nil
	}
	return e.charge(rec, *d)
}

// catchUp charges a key's denied hits, if they may change the answer to a hit: one that lowers the
// count, or has a higher limit. It returns the charge, or nil.
func (e *excess) catchUp(rec record, hit *Hit) *step {
	e.mu.Lock()
	d := e.over[rec]
	matters := d != nil && (hit.Negative || hit.limit() > d.limit)
	e.mu.Unlock()
	if !matters {
		return nil
	}
	return e.clear(rec)
}

// charge starts to tell Redis of hits. If that fails, allot makes the charge after the outage. Hits
// whose window is about to end are dropped, since allot might take them for the next's: then it returns nil.
func (e *excess) charge(rec record, d debt) *step {
	if d.hits == 0 || time.Until(d.ends) < e.timeout/3 {
		return nil
	}
	return start(func() error { return rec.window.under(d.limit).Charge(ctx, rec.key, d.hits) })
}

func (e *excess) chargeAll() {
	var charges errgroup.Group
	charges.SetLimit(chargesAtOnce)
	for rec, d := range e.takeAll(time.Now()) {
		charges.Go(func() error {
			e.charge(rec, d).waitUntil(d.ends)
			return nil
		})
	}
	_ = charges.Wait() // none fails
}

// takeAll returns the debts, which are then zero, and forgets the keys that are idle or no longer over.
func (e *excess) takeAll(now time.Time) map[record]debt {
	e.mu.Lock()
	defer e.mu.Unlock()
	debts := map[record]debt{}
	for rec, d := range e.over {
		if d.hits > 0 {
			debts[rec], d.hits = *d, 0
		}
		if now.After(d.ends) || now.Sub(d.lastHit) > forgetAfter {
			delete(e.over, rec)
		}
	}
	return debts
}
