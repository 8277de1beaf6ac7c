package local

import (
	"errors"
	"maps"
	"sync"
)

// ErrTooManyHolds means that a table of holds has no room for another id.
var ErrTooManyHolds = errors.New("there is no room to remember the id of another hold")

// Holds is the holds of a limiter without Redis, by id. It is safe for concurrent use.
type Holds struct {
	size int

	mu   sync.Mutex
	byID map[string]*Hold
}

// NewHolds returns a table of up to size ids.
func NewHolds(size int) *Holds { return &Holds{size: size} }

// Apply is [Hold.Apply] for the hold with an id.
func (t *Holds) Apply(id string, now Micros, q *Request) (Reply, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byID[id]
	if h == nil {
		if q.Op == OpenHold && len(t.byID) >= t.size {
			return Reply{}, ErrTooManyHolds
		}
		h = new(Hold)
	}
	reply := h.Apply(now, q)
	if h.state == NoHold || h.state == Refused { // a repeat can as quickly be refused by itself
		delete(t.byID, id)
		return reply, nil
	}
	if t.byID == nil {
		t.byID = map[string]*Hold{}
	}
	t.byID[id] = h
	return reply, nil
}

// Sweep forgets the ids whose time is up, and reports whether any are left.
func (t *Holds) Sweep(now Micros) (occupied bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byID, func(_ string, h *Hold) bool { return now >= h.expires })
	if len(t.byID) == 0 {
		t.byID = nil
	}
	return t.byID != nil
}
