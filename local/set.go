package local

// set is usage by members, each of which counts until Per after it was last seen.
type set struct {
	members     map[string]*member
	first, last *member // in order of expiry
	weight      int64   // what a member counts for: more than one in a node's share

	// Members that were restored from a summary, and so have no names.
	nameless      int64
	namelessUntil Micros
}

type member struct {
	name       string
	expires    Micros
	prev, next *member
}

func (s *set) has(name string) bool { return s.members[name] != nil }

func (s *set) used() int64 { return int64(len(s.members))*s.weight + s.nameless }

func (s *set) advance(_ *Limit, _, now Micros) {
	for s.first != nil && s.first.expires <= now {
		s.remove(s.first)
	}
	if s.namelessUntil <= now {
		s.nameless = 0
	}
}

// charge moves a member's expiry by at least a microsecond, so that credit can
// tell whether anyone has relied on the member since it was added.
func (s *set) charge(l *Limit, now Micros, t tokens) {
	s.weight = max(t.n, 1)
	expires := now + l.Per
	m := s.members[t.member]
	if m == nil {
		m = &member{name: t.member}
	} else {
		expires = max(expires, m.expires+1)
		s.remove(m)
	}
	if s.members == nil {
		s.members = map[string]*member{}
	}
	s.members[m.name] = m
	m.expires, m.prev, m.next = expires, s.last, nil
	for m.prev != nil && m.prev.expires > expires {
		m.prev, m.next = m.prev.prev, m.prev
	}
	s.link(m.prev, m)
	s.link(m, m.next)
}

func (s *set) credit(_ *Limit, _ Micros, t tokens) {
	if m := s.members[t.member]; m != nil && (t.stamp == 0 || t.stamp == m.expires) {
		s.remove(m)
	}
}

func (s *set) remove(m *member) {
	delete(s.members, m.name)
	s.link(m.prev, m.next)
}

// link makes b follow a; nil stands for either end.
func (s *set) link(a, b *member) {
	if a == nil {
		s.first = b
	} else {
		a.next = b
	}
	if b == nil {
		s.last = a
	} else {
		b.prev = a
	}
}

func (s *set) wait(_ *Limit, now Micros, n int64) Micros {
	if n <= 0 {
		return 0
	}
	until := now
	if n < int64(len(s.members))*s.weight {
		m := s.first
		for ; n > s.weight; n -= s.weight {
			m = m.next
		}
		return m.expires - now
	}
	if s.last != nil {
		until = s.last.expires
	}
	if n > int64(len(s.members))*s.weight {
		until = max(until, s.namelessUntil)
	}
	return until - now
}

func (s *set) life(l *Limit, now Micros, _ int64) Micros { return s.wait(l, now, s.used()) }

func (s *set) restore(_ *Limit, _ Micros, u Usage) {
	if more := u.Used - s.used(); more > 0 {
		s.nameless, s.namelessUntil = s.nameless+more, max(s.namelessUntil, u.Until)
	}
}

func (s *set) clear() { *s = set{} }

// clone shares the members: all that a Peek does is drop those that have expired.
func (s *set) clone() engine { return s }
