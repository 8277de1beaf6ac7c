package local

import (
	"cmp"
	"container/heap"
	"fmt"
	"strconv"
	"strings"
)

// PartsAtOnce is the most parts in the reply to a ListParts.
const PartsAtOnce = 128

// HoldPart is the tokens that a hold has of one record. They count as used. A Refund that names the
// part gives them back and a KeepPart leaves them used, but only the first of those finds it.
type HoldPart struct {
	Ticket string
	Cost   int64
	Stamp  Micros // of its Take
}

// Request returns a Refund, KeepPart or DeferPart of the part.
func (p HoldPart) Request(op Op, dueIn Micros) Request {
	return Request{Op: op, Cost: p.Cost, Taken: p.Cost, Stamp: p.Stamp, Hold: &HoldArgs{Ticket: p.Ticket, For: dueIn}}
}

// String is the part's line in the reply to a ListParts.
func (p HoldPart) String() string {
	return p.Ticket + " " + strconv.FormatInt(p.Cost, 10) + " " + strconv.FormatInt(int64(p.Stamp), 10)
}

// ReadParts reads the reply to a ListParts.
func ReadParts(text string) (list []HoldPart, err error) {
	for line := range strings.Lines(text) {
		var p HoldPart
		if _, err := fmt.Sscan(line, &p.Ticket, &p.Cost, &p.Stamp); err != nil {
			return nil, fmt.Errorf("a record lists %q as a part of a hold: %w", line, err)
		}
		list = append(list, p)
	}
	return list, nil
}

// parts is all the parts of one record, and the twin of remote/lua/modules/parts.lua. A part is
// due when it is time to ask its Hold what has become of it.
type parts struct {
	tokens int64
	latest Micros // when the last was taken
	byPart map[HoldPart]*duePart
	byDue  dueHeap
}

type duePart struct {
	HoldPart
	due   Micros
	index int // in the heap
}

// dueHeap implements [heap.Interface], in the order of a sorted set in Redis.
type dueHeap []*duePart

func (h dueHeap) Len() int { return len(h) }

func (h dueHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].due, h[j].due), strings.Compare(h[i].Ticket, h[j].Ticket)) < 0
}

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *dueHeap) Push(added any) {
	p := added.(*duePart)
	p.index, *h = len(*h), append(*h, p)
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return p
}

// addPart notes the tokens of a Take as a part.
func (s *step) addPart() {
	x := s.editExtras()
	if x.parts == nil {
		x.parts = &parts{byPart: map[HoldPart]*duePart{}}
	}
	p := &duePart{HoldPart: HoldPart{s.q.Hold.Ticket, s.q.Cost, s.reply.Stamp}, due: s.now + s.q.Hold.For}
	x.parts.tokens, x.parts.latest = min(x.parts.tokens+p.Cost, MaxUsage), s.now
	x.parts.byPart[p.HoldPart] = p
	heap.Push(&x.parts.byDue, p)
}

// findPart returns the part that the request names, or nil, and says which in the reply.
func (s *step) findPart() *duePart {
	all := s.peekExtras().parts
	if all == nil {
		return nil
	}
	p := all.byPart[HoldPart{s.q.Hold.Ticket, s.q.Cost, s.q.Stamp}]
	if p != nil {
		s.reply.Hold = Held
	}
	return p
}

// removePart reports whether the record had the part that the request names.
func (s *step) removePart() bool {
	p := s.findPart()
	if p == nil {
		return false
	}
	all := s.extras.parts
	all.tokens = max(all.tokens-p.Cost, 0)
	delete(all.byPart, p.HoldPart)
	heap.Remove(&all.byDue, p.index)
	if len(all.byDue) == 0 {
		s.dropParts()
	}
	return true
}

// keepPart also raises both watermarks by one. A replica that has missed this then has lower
// ones than the node, which is how it learns that its parts are out of date.
func (s *step) keepPart() {
	if s.removePart() && s.limit.Kind.IsLasting() {
		c := s.engine.(*counter)
		c.charge(s.limit, s.now, tokens{n: 1})
		c.Returned++
	}
}

func (s *step) deferPart() {
	if p := s.findPart(); p != nil {
		p.due = s.now + s.q.Hold.For
		heap.Fix(&s.extras.parts.byDue, p.index)
	}
}

// listParts names the first of the parts that are due.
func (s *step) listParts() {
	all := s.peekExtras().parts
	var due []*duePart
	for all != nil && len(due) < PartsAtOnce && len(all.byDue) > 0 && all.byDue[0].due <= s.now {
		due = append(due, heap.Pop(&all.byDue).(*duePart))
	}
	lines := make([]string, len(due))
	for i, p := range due {
		lines[i] = p.String()
		heap.Push(&all.byDue, p)
	}
	s.reply.Text = strings.Join(lines, "\n")
}

// lapseParts drops the parts once their period is over, and none can be refunded any more.
func (r *Record) lapseParts(l *Limit, now Micros) {
	all := r.extras.parts
	if all != nil && (now >= r.windowEnd(l) || l.Kind == SlidingWindow && now >= all.latest+l.Per) {
		r.dropParts()
	}
}

// dropParts leaves the tokens of all parts used, whatever becomes of their holds.
func (r *Record) dropParts() {
	if r.extras != nil {
		r.extras.parts = nil
	}
}
