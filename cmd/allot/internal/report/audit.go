package report

import (
	"cmp"
	"slices"

	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/internal/testing/audit"
)

// Exact is what one exact limiter does with the fleet's calls, at the times
// when they were really made.
type Exact struct {
	Admitted  Amount  `json:"admitted"`
	Ratio     float64 `json:"ratio"`     // the fleet's admitted tokens over these; 1 if these are none
	Differing int64   `json:"differing"` // requests that it answers otherwise
}

// Excess is the most tokens by which any key overran its limit in any interval.
type Excess struct {
	Tokens       int64  `json:"tokens"`        // fallback aside; the library promises 0
	Key          string `json:"key,omitempty"` // where that happened
	WithFallback int64  `json:"with_fallback"`
}

// audit puts each key's calls to the judge.
func (r Run) audit() (exact Exact, excess Excess) {
	byKey := make([][]*ledger.Entry, len(r.Keys))
	for e := range r.answered {
		byKey[e.Key] = append(byKey[e.Key], e)
	}
	// Window edges lie on Redis's clock. A call is moved onto that clock, and
	// widened by the doubt about it, so that skew cannot invent an excess.
	var skew target.Skew
	if r.Limit.Dated() {
		skew = r.Skew
	}

	judge := r.Limit.Judge()
	for key, calls := range byKey {
		slices.SortFunc(calls, func(a, b *ledger.Entry) int { return cmp.Compare(a.Before, b.Before) })
		limiter := judge.Exact()
		var granted, fallback []audit.Admission
		for _, e := range calls {
			outcome := e.Outcome()
			allowed := limiter.Allow(e.Before+int64(skew.Least+skew.Most)/2, e.Cost)
			if allowed {
				exact.Admitted.add(e.Cost)
			}
			if allowed != outcome.Is(ledger.Admitted) {
				exact.Differing++
			}

			admission := audit.Admission{Before: e.Before + int64(skew.Least), After: e.After + int64(skew.Most), Cost: e.Cost}
			switch {
			case !outcome.Is(ledger.Admitted):
			case outcome.Is(ledger.FromFallback):
				fallback = append(fallback, admission)
			default:
				granted = append(granted, admission)
			}
		}

		over := judge.Excess(granted)
		if over > excess.Tokens {
			excess.Tokens, excess.Key = over, r.Keys[key]
		}
		if len(fallback) > 0 {
			over = judge.Excess(append(granted, fallback...))
		}
		excess.WithFallback = max(excess.WithFallback, over)
	}
	return exact, excess
}
