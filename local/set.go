package local

import "container/list"

// set is usage by members, each of which counts until Per after it was last seen. A long slot
// counts for longer: see liveness.go.
type set struct {
	members  map[string]*list.Element
	byExpiry list.List // of member
	weight   Weight

	lastDeath Micros // the latest death of a node whose slots have been removed

	// Usage that was restored from a summary, and so has no members.
	unnamed      int64
	unnamedUntil Micros
}

type member struct {
	name    string
	expires Micros
}

func expiryOf(e *list.Element) Micros { return e.Value.(member).expires }

func (s *set) has(name string) bool { return s.members[name] != nil }

func (s *set) named() int64 { return s.weight.Of(int64(len(s.members))) }

func (s *set) used() int64 { return s.named() + s.unnamed }

func (s *set) advance(_ *Limit, _, now Micros) {
	for first := s.byExpiry.Front(); first != nil && expiryOf(first) <= now; first = s.byExpiry.Front() {
		s.remove(first)
	}
	if s.unnamedUntil <= now {
		s.unnamed = 0
	}
}

func (s *set) lapsed(*Limit, Micros, Micros) bool { return false }

// charge moves a member's expiry by at least a microsecond, so that credit can
// tell whether anyone has relied on the member since it was added.
func (s *set) charge(l *Limit, now Micros, t tokens) {
	s.weight = t.weight
	m := member{t.member, now + l.Per}
	if t.long {
		m.expires = now + LongSlotLife
	}
	if old := s.members[m.name]; old != nil {
		m.expires = max(m.expires, expiryOf(old)+1)
		s.remove(old)
	}
	if s.members == nil {
		s.members = map[string]*list.Element{}
	}
	added := s.byExpiry.PushBack(m)
	for before := added.Prev(); before != nil && expiryOf(before) > m.expires; before = added.Prev() {
		s.byExpiry.MoveBefore(added, before)
	}
	s.members[m.name] = added
}

// credit removes a member. With a stamp, it does so only if that is still the member's expiry.
func (s *set) credit(_ *Limit, _ Micros, t tokens) {
	if e := s.members[t.member]; e != nil && (t.stamp == 0 || t.stamp == expiryOf(e)) {
		s.remove(e)
	}
}

func (s *set) remove(e *list.Element) { delete(s.members, s.byExpiry.Remove(e).(member).name) }

func (s *set) wait(_ *Limit, now Micros, n int64) Micros {
	if n <= 0 {
		return 0
	}
	if n < s.named() {
		e := s.byExpiry.Front()
		for range s.weight.TokensIn(n - 1) {
			e = e.Next()
		}
		return expiryOf(e) - now
	}
	until := now
	if last := s.byExpiry.Back(); last != nil {
		until = expiryOf(last)
	}
	if n > s.named() {
		until = max(until, s.unnamedUntil)
	}
	return until - now
}

func (s *set) life(l *Limit, now Micros, _ int64) Micros { return s.wait(l, now, s.used()) }

func (s *set) restore(_ *Limit, _ Micros, u Usage) {
	if more := u.Used - s.used(); more > 0 {
		s.unnamed += more
		s.unnamedUntil = max(s.unnamedUntil, u.Until)
	}
}

func (s *set) clear() { *s = set{lastDeath: s.lastDeath} }

// clone shares the members: all that a Peek does is drop those that have expired, or whose
// nodes have died.
func (s *set) clone() engine { return s }
