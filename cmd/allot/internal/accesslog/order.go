package accesslog

import (
	"container/heap"
	"errors"
	"io"
)

// source is a sequence of records that ends with [io.EOF].
type source interface{ next() (record, error) }

// ranked is a record with its place among those of the same time.
type ranked struct {
	record
	rank int64
}

func (a *ranked) isBefore(b *ranked) bool { return a.at < b.at || a.at == b.at && a.rank < b.rank }

// recordHeap is a [heap.Interface] with the earliest record first. Use add and dropFirst, which
// allocate nothing, in place of heap.Push and heap.Pop.
type recordHeap []ranked

func (h recordHeap) Len() int           { return len(h) }
func (h recordHeap) Less(i, j int) bool { return h[i].isBefore(&h[j]) }
func (h recordHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *recordHeap) Push(any)          {}

func (h *recordHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

func (h *recordHeap) add(e ranked) {
	*h = append(*h, e)
	heap.Push(h, nil)
}

func (h *recordHeap) dropFirst() { heap.Pop(h) }

// sorter reads ahead of its caller, and returns the earliest of the records that it has read.
// Those that come in order, as most do, wait in a queue. Only the others need the heap.
type sorter struct {
	from  source
	ended bool
	read  int64

	queue         []ranked // a ring
	first, queued int
	lastQueued    int64 // its time
	stragglers    recordHeap
}

func newSorter(from source, lookahead int) *sorter {
	return &sorter{from: from, queue: make([]ranked, lookahead+1)}
}

func (s *sorter) next() (record, error) {
	if err := s.fill(); err != nil {
		return record{}, err
	}
	switch head := &s.queue[s.first]; {
	case len(s.stragglers) > 0 && (s.queued == 0 || s.stragglers[0].isBefore(head)):
		e := s.stragglers[0].record
		s.stragglers.dropFirst()
		return e, nil
	case s.queued > 0:
		s.first = (s.first + 1) % len(s.queue)
		s.queued--
		return head.record, nil
	}
	return record{}, io.EOF
}

func (s *sorter) fill() error {
	for !s.ended && s.queued+len(s.stragglers) < len(s.queue) {
		e, err := s.from.next()
		s.read++
		switch {
		case err == nil && s.queued > 0 && e.at < s.lastQueued:
			s.stragglers.add(ranked{e, s.read})
		case err == nil:
			s.queue[(s.first+s.queued)%len(s.queue)] = ranked{e, s.read}
			s.queued++
			s.lastQueued = e.at
		case errors.Is(err, io.EOF):
			s.ended = true
		default:
			return err
		}
	}
	return nil
}

// merger returns the earliest of the next records of several sources.
type merger struct {
	sources []source
	heads   recordHeap // ranked by their source
	unread  []int64    // the sources that may have a next record, which is not among the heads
}

func merge(sources []source) source {
	if len(sources) == 1 {
		return sources[0]
	}
	m := &merger{sources: sources}
	for i := range sources {
		m.unread = append(m.unread, int64(i))
	}
	return m
}

func (m *merger) next() (record, error) {
	for _, i := range m.unread {
		switch e, err := m.sources[i].next(); {
		case err == nil:
			m.heads.add(ranked{e, i})
		case !errors.Is(err, io.EOF):
			return record{}, err
		}
	}
	m.unread = m.unread[:0]
	if len(m.heads) == 0 {
		return record{}, io.EOF
	}
	first := m.heads[0]
	m.heads.dropFirst()
	m.unread = append(m.unread, first.rank)
	return first.record, nil
}
