package rules

import (
	"maps"

	"github.com/allot/allot/internal/summary"
)

// announce tells the limiter what each of the set's counters is under a program. It must come
// before the program's first request, so that no secret key is shown.
func (s *Set) announce(next *program) {
	declarePlans(next, s.current.Load())
	facts := map[string]summary.Facts{}
	if last := s.current.Load(); last != nil {
		for name, f := range last.facts() {
			facts[name] = summary.Facts{Role: summary.Removed, Keys: f.Keys}
		}
	}
	maps.Copy(facts, next.facts())
	for name, f := range facts {
		next.recorder.Describe(name, f)
	}
}

// facts returns those of the limiter's rules that the program uses, by name.
func (p *program) facts() map[string]summary.Facts {
	facts := map[string]summary.Facts{}
	for _, r := range p.rules {
		role := summary.Enforced
		if r.shadow != nil {
			role = summary.Shadow
		}
		facts[r.name] = summary.Facts{Role: role, Keys: r.secrecy}
		if r.ban != nil {
			bookkeeping := summary.Facts{Role: summary.Bookkeeping, Keys: r.secrecy}
			facts[r.ban.strikes.Name()], facts[r.ban.history.Name()] = bookkeeping, bookkeeping
		}
	}
	return facts
}

// countDenyListed counts a request that is on the deny list, under its client's address.
func (p *program) countDenyListed(req Request) {
	v := view{Request: req, ipv6Prefix: p.ipv6Prefix}
	p.requests.Denied.Add(1)
	p.recorder.CountDenyListed(v.key(attribute{"ip", ipForm}, false))
}
