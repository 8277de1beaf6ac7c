package leasesync

import (
	"maps"
	"slices"
	"sync"
)

// Detours keeps the order of the changes that a record has sent on to where its key has moved, each
// of which goes by itself. A refund that overtook its own charge could free a token in one shard,
// while the charge put another in debt. Its zero value is ready, and it is safe for concurrent use.
type Detours struct {
	mu     sync.Mutex
	adding map[string]map[chan struct{}]struct{} // by record, the charges that are on their way
}

// Begin must be called in the order of the changes. It returns channels that are closed once c
// may go on, and a function to call when it has its outcome.
func (d *Detours) Begin(c *Change) (earlier []chan struct{}, end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch effect := effectOf([]*Change{c}); {
	case c.Hops > 0: // it is part of one that has had its turn
		return nil, func() {}
	case effect != adds:
		return slices.Collect(maps.Keys(d.adding[c.Name])), func() {}
	}
	if d.adding == nil {
		d.adding = map[string]map[chan struct{}]struct{}{}
	}
	if d.adding[c.Name] == nil {
		d.adding[c.Name] = map[chan struct{}]struct{}{}
	}
	done := make(chan struct{})
	d.adding[c.Name][done] = struct{}{}
	return nil, func() { d.end(c.Name, done) }
}

func (d *Detours) end(name string, done chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.adding[name], done)
	if len(d.adding[name]) == 0 {
		delete(d.adding, name)
	}
	close(done)
}
