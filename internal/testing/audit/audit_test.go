package audit_test

import (
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/audit"
)

const day = 24 * time.Hour

// start is a Friday, the last day but one of its month.
var start = time.Date(2026, time.January, 30, 0, 0, 0, 0, time.UTC)

func at(d time.Duration) int64 { return start.Add(d).UnixNano() }

func TestExactLimiters(t *testing.T) {
	type call struct {
		at   time.Duration
		cost int64
		want bool
	}
	east := time.FixedZone("UTC+2", 2*60*60)
	tests := []struct {
		name  string
		limit audit.Limit
		calls []call
	}{
		{"bucket refills to the nanosecond", audit.Bucket(3, time.Second, 1),
			[]call{{0, 1, true}, {333_333_333, 1, false}, {333_333_334, 1, true}}},
		{"bucket stops at its burst", audit.Bucket(1_000_000, time.Second, 5),
			[]call{{0, 5, true}, {30 * day, 6, false}, {30 * day, 5, true}, {30 * day, 1, false}}},
		{"bucket past 64 bits", audit.Bucket(1e12, 365*day, 1e12),
			[]call{{0, 1e12, true}, {73 * day, 2e11 + 1, false}, {73 * day, 2e11, true}}},
		{"bucket of rate zero", audit.Bucket(0, time.Hour, 5), []call{{0, 1, false}}},
		{"fixed window", audit.FixedWindow(2, time.Minute),
			[]call{{59 * time.Second, 2, true}, {time.Minute - 1, 1, false}, {time.Minute, 3, false}, {time.Minute, 2, true}}},
		{"sliding window", audit.SlidingWindow(2, time.Minute),
			[]call{{0, 1, true}, {time.Second, 1, true}, {time.Minute - 1, 1, false}, {time.Minute, 2, false}, {time.Minute, 1, true}}},
		{"local day", audit.Calendar(1, audit.Day, east),
			[]call{{0, 1, true}, {22*time.Hour - 1, 1, false}, {22 * time.Hour, 1, true}}},
		{"week from Monday", audit.Calendar(1, audit.Week, time.UTC),
			[]call{{0, 1, true}, {3*day - 1, 1, false}, {3 * day, 1, true}}},
		{"month of 31 days", audit.Calendar(1, audit.Month, time.UTC),
			[]call{{0, 1, true}, {2*day - 1, 1, false}, {2 * day, 1, true}}},
		{"quota", audit.Quota(5, start.Add(day)),
			[]call{{0, 3, true}, {time.Hour, 3, false}, {day - 1, 1, true}, {day, 1, false}}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			exact := tt.limit.Exact()
			for i, c := range tt.calls {
				if got := exact.Allow(at(c.at), c.cost); got != c.want {
					t.Errorf("call %d, cost %d at %v: allowed = %t, want %t", i, c.cost, c.at, got, c.want)
				}
			}
		})
	}
}

// trial is a limit, the time scale that exercises it, and its definition: the
// most that may be admitted from s to t inclusive, if the limit says.
type trial struct {
	name      string
	limit     audit.Limit
	step      time.Duration
	allowance func(s, t int64) (tokens int64, bounded bool)
}

func trials() []trial {
	bucket := func(name string, n int64, per time.Duration, burst int64, step time.Duration) trial {
		return trial{name, audit.Bucket(n, per, burst), step, func(s, t int64) (int64, bool) {
			earned := new(big.Int).Mul(big.NewInt(n), big.NewInt(t-s))
			return burst + earned.Div(earned, big.NewInt(int64(per))).Int64(), true
		}}
	}
	return []trial{
		bucket("bucket", 3, 7, 5, 1),
		bucket("bucket past 64 bits", 40_000, 36_500*day, 6, day/2),
		{"fixed window", audit.FixedWindow(5, 10), 1, func(s, t int64) (int64, bool) {
			return 5 * (t/10 - s/10 + 1), true
		}},
		{"calendar", audit.Calendar(5, audit.Day, time.UTC), 2 * time.Hour, func(s, t int64) (int64, bool) {
			return 5 * (t/int64(day) - s/int64(day) + 1), true
		}},
		{"sliding window", audit.SlidingWindow(5, 10), 1, func(s, t int64) (int64, bool) {
			return 5, t-s < 10
		}},
		{"quota", audit.Quota(20, start.Add(55)), 1, func(s, _ int64) (int64, bool) {
			if s >= at(55) {
				return 0, true
			}
			return 20, true
		}},
	}
}

func bruteForce(tr trial, admissions []audit.Admission) int64 {
	var worst int64
	for _, first := range admissions {
		for _, last := range admissions {
			s, t := first.Before, last.After
			if t < s {
				continue
			}
			var sum int64
			for _, a := range admissions {
				if s <= a.Before && a.After <= t {
					sum += a.Cost
				}
			}
			if allowed, bounded := tr.allowance(s, t); bounded {
				worst = max(worst, sum-allowed)
			}
		}
	}
	return worst
}

func TestExcessMatchesBruteForce(t *testing.T) {
	for _, tr := range trials() {
		t.Run(tr.name, func(t *testing.T) {
			const rounds = 300
			overruns := 0
			for seed := range uint64(rounds) {
				random := rand.New(rand.NewPCG(seed, 0))
				admissions := make([]audit.Admission, random.IntN(25))
				for i := range admissions {
					before := time.Duration(random.IntN(60)) * tr.step
					after := before + time.Duration(random.IntN(12))*tr.step
					admissions[i] = audit.Admission{Before: at(before), After: at(after), Cost: 1 + random.Int64N(4)}
				}
				given := slices.Clone(admissions)
				want := bruteForce(tr, admissions)
				if got := tr.limit.Excess(admissions); got != want {
					t.Fatalf("seed %d: excess = %d, want %d", seed, got, want)
				}
				if !slices.Equal(given, admissions) {
					t.Fatalf("seed %d: Excess changed its argument", seed)
				}
				if want > 0 {
					overruns++
				}
			}
			if overruns == 0 || overruns == rounds {
				t.Errorf("%d of %d rounds overran: both verdicts must be tested", overruns, rounds)
			}
		})
	}
}

// An exact limiter and the check must draw the line in the same place: what
// one admits the other passes, however slow the calls, and what one denies
// the other would have caught.
func TestExcessAgreesWithTheExactLimiter(t *testing.T) {
	for _, tr := range trials() {
		t.Run(tr.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			exact := tr.limit.Exact()
			var instant, slow []audit.Admission
			now := at(0)
			for range 400 {
				now += random.Int64N(3) * int64(tr.step)
				call := audit.Admission{Before: now, After: now, Cost: 1 + random.Int64N(3)}
				if !exact.Allow(now, call.Cost) {
					if tr.limit.Excess(slices.Concat(instant, []audit.Admission{call})) == 0 {
						t.Fatalf("%+v was denied, yet admitting it is no excess", call)
					}
					continue
				}
				instant = append(instant, call)
				call.Before -= random.Int64N(5 * int64(tr.step))
				call.After += random.Int64N(5 * int64(tr.step))
				slow = append(slow, call)
			}
			if a, b := tr.limit.Excess(instant), tr.limit.Excess(slow); a != 0 || b != 0 {
				t.Errorf("excess = %d for instant calls and %d for slow ones, want 0", a, b)
			}
		})
	}
}
