package local

import (
	"slices"
	"strconv"
	"strings"
)

const (
	// WaiterGrace is how long a place on a wait list outlasts the time at which its node
	// should have asked again.
	WaiterGrace = 2 * Second

	// ClaimLife is how often a node must ask while tokens are kept for its waiters.
	ClaimLife = Second

	// MaxWaitList is the most nodes on a wait list. Further ones wait without a place.
	MaxWaitList = 256
)

// waitList is the nodes that have callers waiting for a record's tokens, first come first,
// and the twin of remote/lua/modules/waitlist.lua. What each node's first caller needs is kept
// from all who come later. Otherwise small requests would take each token as it came free, and
// a large one would never pass. A place with a higher priority is ahead of those that came first.
type waitList []place

type place struct {
	id      string
	first   int64 // what its first caller needs
	total   int64 // the cost of all its callers
	expires Micros
}

func (w *waitList) lapse(now Micros) {
	*w = slices.DeleteFunc(*w, func(p place) bool { return p.expires <= now })
}

func (w *waitList) keepUntil() (until Micros) {
	for _, p := range *w {
		until = max(until, p.expires)
	}
	return until
}

// WaiterID is the Waiters.ID of a queue whose first caller has the given priority.
func WaiterID(queue string, priority int) string {
	if priority == 0 {
		return queue
	}
	return queue + "~" + strconv.Itoa(priority)
}

func splitWaiterID(id string) (queue string, priority int) {
	queue, number, found := strings.Cut(id, "~")
	if found {
		priority, _ = strconv.Atoi(number) // WaiterID wrote it
	}
	return queue, priority
}

// sender returns the queue that the request is for, or "", and its priority.
func (s *step) sender() (queue string, priority int) {
	if s.q.Waiters == nil {
		return "", 0
	}
	return splitWaiterID(s.q.Waiters.ID)
}

func (s *step) isSender(p place) bool {
	sender, _ := s.sender()
	queue, _ := splitWaiterID(p.id)
	return queue == sender
}

// claimed is the tokens that are kept for those ahead of the sender. A caller who must wait
// for the next window anyway has no claim on this one.
func (s *step) claimed() (sum int64) {
	sender, own := s.sender()
	cameFirst := true
	for _, p := range s.peekExtras().waiters {
		queue, priority := splitWaiterID(p.id)
		cameFirst = cameFirst && queue != sender
		ahead := sender == "" || queue != sender && (priority > own || priority == own && cameFirst)
		if ahead && (!s.limit.Kind.IsCounter() || sum+p.first <= s.limit.Burst-s.engine.used()) {
			sum += p.first
		}
	}
	return sum
}

func (s *step) queuedByOthers() (sum int64) {
	for _, p := range s.peekExtras().waiters {
		if !s.isSender(p) {
			sum += p.total
		}
	}
	return sum
}

// dequeue takes the sender off the list.
func (s *step) dequeue() {
	if x := s.extras; x != nil {
		x.waiters = slices.DeleteFunc(x.waiters, s.isSender)
	}
}

// enqueue updates the sender's place after a Take. first is what its next caller needs, or
// zero, and total the cost of all who are left. A node that was served goes to the back.
func (s *step) enqueue(first, total, left int64) {
	w, reply := s.q.Waiters, &s.reply
	reply.QueueRoom = MaxTokens
	if s.limit.Kind == LeakyBucket {
		reply.QueueRoom = max(s.limit.Queue+min(left, 0)-s.queuedByOthers(), 0)
	}
	hasRoom := reply.QueueRoom > 0 || slices.ContainsFunc(s.peekExtras().waiters, s.isSender)
	waits := w.ID != "" && first > 0 && hasRoom && reply.Retry < Century && (reply.Retry <= w.Patience || s.leases().total() > 0)
	if !waits || reply.Granted > 0 {
		s.dequeue()
	}
	if !waits {
		return
	}
	x, life := s.editExtras(), s.placeLife(left)
	p := place{w.ID, first, max(min(total, reply.QueueRoom), 1), s.now + life + WaiterGrace}
	switch i := slices.IndexFunc(x.waiters, s.isSender); {
	case i >= 0:
		x.waiters[i] = p
	case len(x.waiters) < MaxWaitList:
		x.waiters = append(x.waiters, p)
	default:
		return
	}
	reply.TTL = life
}

// placeLife is how soon the sender must ask again. Its node may die, so while its place keeps any
// tokens from others, that is within ClaimLife.
func (s *step) placeLife(left int64) Micros {
	life, unused := min(s.reply.Retry, s.q.Waiters.Recheck), left+s.leases().total()
	switch {
	case s.q.Waiters.Recheck == Century:
		return life
	case s.limit.Kind.IsCounter() && s.leases().total() == 0: // it claims nothing until the next window
		return life
	}
	return min(life, max(s.wait(1-unused), ClaimLife))
}

// shorten has each node ask again soon, or lose its place, because tokens have been given back.
func (w *waitList) shorten(now Micros) {
	for i := range *w {
		(*w)[i].expires = min((*w)[i].expires, now+ClaimLife+WaiterGrace)
	}
}
