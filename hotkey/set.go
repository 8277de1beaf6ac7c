package hotkey

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Set is a bounded hash table of hot keys. Reading it takes no lock and writes
// nothing. The caller hashes the keys, and tells apart those with one hash.
type Set[V any] struct {
	buckets []atomic.Pointer[Node[V]]

	mu   sync.Mutex
	room int
}

// Node is one hot key.
type Node[V any] struct {
	hash  uint64
	next  atomic.Pointer[Node[V]]
	Value V
}

// NewSet returns a set of up to size keys.
func NewSet[V any](size int) *Set[V] {
	return &Set[V]{buckets: make([]atomic.Pointer[Node[V]], 1<<bits.Len(uint(size))), room: size}
}

func (s *Set[V]) bucket(hash uint64) *atomic.Pointer[Node[V]] {
	return &s.buckets[hash&uint64(len(s.buckets)-1)]
}

// Find returns the node with the given hash, or nil.
func (s *Set[V]) Find(hash uint64) *Node[V] {
	n := s.bucket(hash).Load()
	for n != nil && n.hash != hash {
		n = n.next.Load()
	}
	return n
}

// Add inserts n, unless the hash is taken or the set is full.
func (s *Set[V]) Add(hash uint64, n *Node[V]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.room <= 0 || s.Find(hash) != nil {
		return false
	}
	s.link(hash, n)
	return true
}

// Restore inserts n even if the set is full. The hash must not be taken.
func (s *Set[V]) Restore(hash uint64, n *Node[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link(hash, n)
}

func (s *Set[V]) link(hash uint64, n *Node[V]) {
	s.room--
	n.hash = hash
	n.next.Store(s.bucket(hash).Load())
	s.bucket(hash).Store(n)
}

// Remove takes out the node with the given hash. A reader that has reached it can still
// go on from it.
func (s *Set[V]) Remove(hash uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for link := s.bucket(hash); link.Load() != nil; link = &link.Load().next {
		if n := link.Load(); n.hash == hash {
			link.Store(n.next.Load())
			s.room++
			return
		}
	}
}
