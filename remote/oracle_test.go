package remote_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

// attempt is one plain request.
type attempt struct {
	at     local.Micros
	cost   int64
	member string
}

// oracle tells whether a request passes after those that were admitted. It
// keeps no state, so it can be asked about any time.
type oracle func(admitted []attempt, next attempt) bool

func replay(judge audit.Limit) oracle {
	return func(admitted []attempt, next attempt) bool {
		exact := judge.Exact()
		for _, a := range admitted {
			exact.Allow(int64(a.at)*1000, a.cost)
		}
		return exact.Allow(int64(next.at)*1000, next.cost)
	}
}

// naiveSet admits a member that is still counted, or any while there is room.
func naiveSet(l *local.Limit) oracle {
	return func(admitted []attempt, next attempt) bool {
		seen := map[string]local.Micros{}
		for _, a := range admitted {
			seen[a.member] = a.at
		}
		maps.DeleteFunc(seen, func(_ string, at local.Micros) bool { return at+l.Per <= next.at })
		_, known := seen[next.member]
		return known || int64(len(seen)) < l.N
	}
}

// naiveSketch admits anyone until its window has seen n members, then nobody.
func naiveSketch(l *local.Limit) oracle {
	return func(admitted []attempt, next attempt) bool {
		seen := map[string]bool{}
		for _, a := range admitted {
			if a.at/l.Per == next.at/l.Per {
				seen[a.member] = true
			}
		}
		return int64(len(seen)) < l.N
	}
}

func oracleFor(l *local.Limit) oracle {
	per := l.Per.Duration()
	switch l.Kind {
	case local.FixedWindow:
		return replay(audit.FixedWindow(l.N, per))
	case local.Calendar:
		periods := map[local.Micros]audit.Period{local.CalendarDay: audit.Day, local.CalendarWeek: audit.Week, local.CalendarMonth: audit.Month}
		return replay(audit.Calendar(l.N, periods[l.Per], l.Zone))
	case local.Quota:
		return replay(audit.Quota(l.N, time.UnixMicro(int64(l.Until))))
	case local.SlidingWindow:
		return replay(audit.SlidingWindow(l.N, per))
	case local.Distinct, local.Concurrency:
		return naiveSet(l)
	case local.ApproxDistinct:
		return naiveSketch(l)
	default:
		return replay(audit.Bucket(l.N, per, l.Burst))
	}
}

// plainLimit returns a limit, and the time in which it is worth asking again.
func plainLimit(t *testing.T, d dice, kind local.Kind) (*local.Limit, local.Micros) {
	per := pick(d, second, 10+d.span(minute), 10+d.span(30*local.Day))
	l := limit(kind, d.upTo(pick[int64](d, 7, 1000, local.MaxTokens)), per)
	switch {
	case kind == local.TokenBucket:
		l.Burst = d.upTo(min(3*l.N, local.MaxTokens))
	case kind == local.Calendar:
		l.Per = pick(d, local.CalendarDay, local.CalendarWeek, local.CalendarMonth)
		l.Zone, per = zone(t, pick(d, "UTC", "America/Havana", "Europe/Berlin")), l.Per
	case kind == local.Quota:
		per /= 8
	case kind.IsSet():
		l = limit(kind, d.upTo(4), per)
	}
	return l, per / 3
}

func TestTakesMatchANaiveOracle(t *testing.T) {
	eachTwin(t, func(t *testing.T, fresh func(*testing.T) record) {
		for _, k := range kinds {
			t.Run(k.name, func(t *testing.T) {
				eachSeed(t, 12, func(t *testing.T, d dice) {
					l, pace := plainLimit(t, d, k.kind)
					checkTakes(t, d, fresh(t), l, pace)
				})
			})
		}
	})
}

func checkTakes(t *testing.T, d dice, r record, l *local.Limit, pace local.Micros) {
	passes, now := oracleFor(l), epoch
	var admitted []attempt
	for range 40 {
		// A member that comes twice in a microsecond lives a microsecond longer.
		a := attempt{at: now + d.span(pace) - 1, cost: d.upTo(l.Burst)}
		if l.Kind.IsSet() {
			a = attempt{a.at + 1, 1, fmt.Sprint(d.IntN(6))}
		}
		passesAt := func(at local.Micros) bool { return passes(admitted, attempt{at, a.cost, a.member}) }
		q := take(l, a.cost)
		q.Member, now = a.member, a.at

		reply := r.Apply(now, q)
		switch allowed := reply.Granted == 1; {
		case allowed != passesAt(now):
			t.Fatalf("under %+v, %+v got %+v after %+v", *l, a, reply, admitted)
		case allowed:
			admitted = append(admitted, a)
		case reply.Retry >= local.Century:
			if l.Kind != local.Quota {
				t.Fatalf("under %+v, %+v was told never after %+v", *l, a, admitted)
			}
		case !passesAt(now+reply.Retry) || passesAt(now+reply.Retry-1):
			t.Fatalf("under %+v, %+v first passes at another time than %d later, after %+v", *l, a, reply.Retry, admitted)
		case d.oneIn(3):
			now += reply.Retry - 1
		}
		if left := reply.Left; reply.Status == local.Open && !l.Kind.IsSet() {
			fits := func(cost int64) bool { return cost == 0 || passes(admitted, attempt{at: a.at, cost: cost}) }
			if !fits(left) || fits(left+1) {
				t.Fatalf("under %+v, %d are not what is left after %+v", *l, left, admitted)
			}
		}
	}
}
