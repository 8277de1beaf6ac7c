package local

import (
	"errors"
	"sync"
)

// ErrTooManyHolds means that a table of holds has no room for another.
var ErrTooManyHolds = errors.New("as many holds are open as there is room for")

// Holds is the holds of a limiter without Redis, by id. Past its size it forgets those that have
// been closed for longest. It is safe for concurrent use.
type Holds struct {
	size int

	mu     sync.Mutex
	byID   map[string]*Hold
	closed []string // ids that nothing depends on any more, the oldest first
}

// NewHolds returns a table of up to size ids.
func NewHolds(size int) *Holds { return &Holds{size: size} }

// Apply is [Hold.Apply] for the hold with an id.
func (t *Holds) Apply(id string, now Micros, q *Request) (Reply, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byID[id]
	if h == nil {
		if q.Op == OpenHold && !t.makeRoom() {
			return Reply{}, ErrTooManyHolds
		}
		h = new(Hold)
	}
	wasClosed := h.isClosed()
	reply := h.Apply(now, q)
	if h.state == NoHold || h.state == Refused { // a repeat can as quickly be refused by itself
		delete(t.byID, id)
		return reply, nil
	}
	if t.byID == nil {
		t.byID = map[string]*Hold{}
	}
	t.byID[id] = h
	if h.isClosed() && !wasClosed {
		t.closed = append(t.closed, id)
	}
	return reply, nil
}

// isClosed reports whether the hold's parts would fare the same if it were forgotten.
func (h *Hold) isClosed() bool {
	return h.state == Released || h.state == Lapsed || h.state == Committed && h.parts == ""
}

func (t *Holds) makeRoom() bool {
	for len(t.byID) >= t.size && len(t.closed) > 0 {
		id := pop(&t.closed)
		if h := t.byID[id]; h != nil && h.isClosed() {
			delete(t.byID, id)
		}
	}
	return len(t.byID) < t.size
}

// Sweep forgets the ids whose time is up, and reports whether any are left.
func (t *Holds) Sweep(now Micros) (occupied bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, h := range t.byID {
		switch {
		case now >= h.expires:
			delete(t.byID, id)
		case h.state == Held && now >= h.ends: // nobody asks about one that has no parts left
			h.lapse(now, CheckHold)
			t.closed = append(t.closed, id)
		}
	}
	for len(t.closed) > 0 && t.byID[t.closed[0]] == nil {
		pop(&t.closed)
	}
	if len(t.byID) == 0 {
		t.byID, t.closed = nil, nil
	}
	return t.byID != nil
}
