package allot

import (
	"sync"
	"sync/atomic"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func init() {
	summary.RecorderOf = func(l summary.Limiter) summary.Recorder { return l.(*Limiter).recorder }
}

// recorder keeps what rule sets say of themselves, and what it takes to count the node's requests,
// for its summary and metrics. It implements [summary.Recorder].
//
// A set counts its own requests. Those that the program makes directly are the decisions of its
// own rules, less the surplus, so that a call with one check has nothing more to count.
type recorder struct {
	lim      *Limiter
	version  atomic.Pointer[rulesVersion] // nil without a rule set
	denyList func() (*Rule, error)        // adds that rule at its first refusal

	ofSets  summary.Requests
	surplus summary.Requests // the decisions of calls with several checks, but for one of each call
}

type rulesVersion struct{ name, source string }

func newRecorder(l *Limiter) *recorder {
	return &recorder{lim: l, denyList: sync.OnceValues(func() (*Rule, error) {
		rule, err := l.Rule(summary.DenyList, Unlimited())
		if err == nil {
			rule.setFacts.Store(&summary.Facts{Role: summary.Enforced})
		}
		return rule, err
	})}
}

func (r *recorder) SetVersion(version, source string) {
	r.version.Store(&rulesVersion{version, source})
}

func (r *recorder) Describe(name string, facts summary.Facts) {
	if rule := r.lim.ruleOf(remote.Subject(name, "")); rule != nil {
		rule.setFacts.Store(&facts)
	}
}

func (r *recorder) Requests() *summary.Requests { return &r.ofSets }

func (r *recorder) CountDenyListed(client string) {
	if rule, err := r.denyList(); err == nil {
		id := local.Key{Hash: rule.secret.Hash(hotkey.NewFingerprint(client))}
		rule.count(id, client, r.lim.clock.Now(), FromMemory, Blocked, 1)
	}
}

// countSurplus notes that the answers of one call are a single request.
func (r *recorder) countSurplus(items []item) {
	var allowed, denied int64
	for i := range items {
		switch res := &items[i].result; {
		case !res.hasAnswer():
		case res.verdict.Allowed:
			allowed++
		default:
			denied++
		}
	}
	if denied > 0 {
		denied--
	} else {
		allowed--
	}
	if allowed > 0 {
		r.surplus.Allowed.Add(allowed)
	}
	if denied > 0 {
		r.surplus.Denied.Add(denied)
	}
}

// requests returns how many the node has answered, given its rules' decisions.
func (r *recorder) requests(rules []summary.RuleTotals) (allowed, denied int64) {
	allowed, denied = r.ofSets.Allowed.Load()-r.surplus.Allowed.Load(), r.ofSets.Denied.Load()-r.surplus.Denied.Load()
	for _, rule := range rules {
		if rule.Role == summary.Own {
			allowed, denied = allowed+rule.Allowed, denied+rule.Denied
		}
	}
	return allowed, denied
}

// facts is what the rule is to its rule set, or zero if it is in none.
func (s *ruleState) facts() summary.Facts {
	if facts := s.setFacts.Load(); facts != nil {
		return *facts
	}
	return summary.Facts{}
}
