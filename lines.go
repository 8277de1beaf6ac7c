package allot

import (
	"sync"

	"github.com/allot/allot/local"
)

// lines is the keys that have callers of Wait.
type lines struct {
	mu   sync.Mutex
	open map[local.Key]*line
}

func (s *lines) find(c *claim) *line {
	id := c.homeID()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id]
}

// join puts w in the line for a claim's key, which it opens if need be.
func (s *lines) join(c *claim, w *waiter) *line {
	id := c.homeID()
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.open[id]
	if n == nil {
		n = &line{counters: c.rule.counters, id: id, key: c.key, wake: make(chan struct{}, 1)}
		if s.open == nil {
			s.open = map[local.Key]*line{}
		}
		s.open[id] = n
		go n.serve()
	}
	n.add(w)
	return n
}

// closeIfEmpty ends a line that nobody is in.
func (s *lines) closeIfEmpty(n *line) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queued > 0 || len(n.booked) > 0 {
		return false
	}
	delete(s.open, n.id)
	return true
}

// wakeKey has the line for a claim's key, if there is one, ask again.
func (s *lines) wakeKey(c *claim) {
	if n := s.find(c); n != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.reconsider()
	}
}

func (s *lines) wakeRule(c *counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.open {
		if n.counters == c {
			n.nudge()
		}
	}
}
