package allot

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

// Kind is a way of counting, for code that is given a [Limit] and must know which.
type Kind uint8

// The kinds, each named after the function that makes it.
const (
	KindTokenBucket   = Kind(local.TokenBucket)
	KindLeakyBucket   = Kind(local.LeakyBucket)
	KindCooldown      = Kind(local.Cooldown)
	KindFixedWindow   = Kind(local.FixedWindow)
	KindCalendar      = Kind(local.Calendar)
	KindQuota         = Kind(local.Quota)
	KindSlidingWindow = Kind(local.SlidingWindow)
	KindDistinct      = Kind(local.Distinct)
	KindConcurrency   = Kind(local.Concurrency)
	KindUnlimited     = Kind(local.Unlimited)
)

var kindNames = [...]string{
	local.TokenBucket: "TokenBucket", local.LeakyBucket: "LeakyBucket", local.Cooldown: "Cooldown",
	local.FixedWindow: "FixedWindow", local.Calendar: "Calendar", local.Quota: "Quota",
	local.SlidingWindow: "SlidingWindow", local.Distinct: "Distinct", local.ApproxDistinct: "approximate Distinct",
	local.Concurrency: "Concurrency", local.Unlimited: "Unlimited",
}

// String returns a name such as "TokenBucket".
func (k Kind) String() string { return nameOf(kindNames[:], int(k)) }

// Limit says how much each key of a rule may use. It is a small value that can
// be compared with ==. A limit with n = 0 denies everything.
//
// Counts may be up to 10^12, and periods from a microsecond to 100 years. A
// limit that is out of range is reported by the call that it is given to.
type Limit struct {
	spec  local.Limit
	fault string
}

// TokenBucket allows n tokens per period on average, and up to a burst at once.
// The burst is n unless [Limit.WithBurst] says otherwise. It is the kind to pick
// when in doubt.
func TokenBucket(n int64, per time.Duration) Limit {
	l := periodic(local.TokenBucket, n, per)
	l.spec.Queue = local.MaxTokens
	return l
}

// LeakyBucket spaces tokens evenly, n per period, with no burst. [Rule.Wait]
// queues callers across the fleet, up to n tokens or [Limit.WithQueue].
func LeakyBucket(n int64, per time.Duration) Limit {
	l := periodic(local.LeakyBucket, n, per)
	l.spec.Burst, l.spec.Queue = 1, n
	return l
}

// Cooldown allows one call, then none for d. It fails closed by default.
func Cooldown(d time.Duration) Limit {
	l := periodic(local.Cooldown, 1, d)
	l.spec.Queue = local.MaxTokens
	return l
}

// FixedWindow allows n tokens in each window. Windows are aligned to the Unix
// epoch, so 2n can pass in quick succession across the edge of one.
func FixedWindow(n int64, per time.Duration) Limit { return periodic(local.FixedWindow, n, per) }

// SlidingWindow allows n tokens in any span of the given length.
func SlidingWindow(n int64, per time.Duration) Limit { return periodic(local.SlidingWindow, n, per) }

// Period is a unit of the calendar.
type Period uint8

// The periods of a [Calendar].
const (
	Day  Period = iota + 1
	Week        // from Monday
	Month
)

var (
	periodNames   = [...]string{"none", "day", "week", "month"}
	periodLengths = [...]local.Micros{Day: local.CalendarDay, Week: local.CalendarWeek, Month: local.CalendarMonth}
)

// String returns "day", "week" or "month".
func (p Period) String() string { return nameOf(periodNames[:], int(p)) }

// Calendar allows n tokens in each day, week or month of a time zone. The date
// is Redis's, not the node's. [Limit.From] moves the start of the periods.
func Calendar(n int64, p Period, loc *time.Location) Limit {
	l := counted(local.Calendar, n)
	switch {
	case p < Day || p > Month:
		return l.faulty("the period must be Day, Week or Month")
	case loc == nil:
		return l.faulty("the time zone is nil")
	}
	l.spec.Per, l.spec.Zone = periodLengths[p], loc
	return l
}

// Quota is a stock of n that never refills, and denies from until on. It is never
// leased, so that a crash burns none of it, and fails closed by default. To
// restock or extend it, use [Rule.With] or [Rule.SetLimit].
func Quota(n int64, until time.Time) Limit {
	l := counted(local.Quota, n)
	if until.Unix() <= 0 || until.Year() >= 2200 {
		return l.faulty("the end, %s, must be between 1970 and 2200", until.Format(time.RFC3339))
	}
	l.spec.Until = local.Micros(until.UnixMicro())
	return l
}

// Distinct allows n different values for each key, through [Rule.AllowValue]. A
// value keeps its place until it has not been seen for the period.
func Distinct(n int64, per time.Duration) Limit { return periodic(local.Distinct, n, per) }

// Concurrency allows n holders at a time, through [Rule.Acquire]. The slots of a
// node that has crashed, or has been silent for 5 s, are freed. A limit of 1 fails closed by default.
func Concurrency(n int64) Limit {
	l := counted(local.Concurrency, n)
	l.spec.Per = local.SlotLife
	return l
}

// Unlimited allows everything and counts nothing. It fits a rule of any kind.
func Unlimited() Limit {
	return Limit{spec: local.Limit{Kind: local.Unlimited, N: math.MaxInt64, Burst: math.MaxInt64}}
}

// WithBurst sets the most tokens that a [TokenBucket] holds.
func (l Limit) WithBurst(burst int64) Limit {
	switch {
	case l.spec.Kind != local.TokenBucket:
		return l.faulty("only a TokenBucket has a burst")
	case burst < 1 || burst > local.MaxTokens:
		return l.faulty("the burst, %d, must be from 1 to 10^12", burst)
	}
	l.spec.Burst = burst
	return l
}

// WithCount returns the limit with another count, and its burst or queue in proportion.
func (l Limit) WithCount(n int64) Limit {
	s := &l.spec
	scaled := func(x int64) int64 {
		return int64(min(math.Round(float64(x)*float64(n)/float64(max(s.N, 1))), local.MaxTokens))
	}
	switch {
	case s.Kind == local.Cooldown || s.Kind == local.Unlimited:
		return l.faulty("it has no count")
	case n < 0 || n > local.MaxTokens:
		return l.faulty("n, %d, must be from 0 to 10^12", n)
	case s.Kind == local.LeakyBucket:
		s.Queue = scaled(s.Queue)
	case s.Kind == local.TokenBucket && s.Burst != s.N:
		s.Burst = max(scaled(s.Burst), 1)
	default:
		s.Burst = n
	}
	s.N = n
	return l
}

// WithQueue sets how many tokens may be waited for in a [LeakyBucket], across the
// fleet. Past that, [Rule.Wait] returns [ErrQueueFull].
func (l Limit) WithQueue(queue int64) Limit {
	switch {
	case l.spec.Kind != local.LeakyBucket:
		return l.faulty("only a LeakyBucket has a queue")
	case queue < 0 || queue > local.MaxTokens:
		return l.faulty("the queue, %d, must be from 0 to 10^12", queue)
	}
	l.spec.Queue = queue
	return l
}

// From makes the periods of a [Calendar] start on the anchor's day and at its time, such as those
// at which a tenant subscribed. Both are read in the calendar's time zone, to the second. The 31st
// means the last day of a shorter month. A time that the clocks skip means when they do, and one
// that they show twice means the first.
//
// Only the day of the month or week and the time matter, so the periods also run before the
// anchor. Each such day and time has its own count: a tenant whose billing day changes starts the
// new period with nothing used, or with what [Restore] says. An outage changes none of this.
//
// The zero time means no anchor. [Unlimited] stays as it is, and any other kind is an error.
func (l Limit) From(anchor time.Time) Limit {
	switch {
	case l.spec.Kind == local.Unlimited || l.fault != "":
	case l.spec.Kind != local.Calendar:
		return l.faulty("only a Calendar can start from an anchor")
	case anchor.IsZero():
		l.spec.Anchor = 0
	default:
		l.spec.Anchor = l.spec.AnchorAt(anchor)
	}
	return l
}

// Approximate makes a [Distinct] limit count in a HyperLogLog: at most 12 kB for
// a key, with an error of about 1%. It counts in fixed windows, and cannot tell
// old values from new ones, so once it is full it denies all of them until the
// window ends.
func (l Limit) Approximate() Limit {
	if l.spec.Kind != local.Distinct && l.spec.Kind != local.ApproxDistinct {
		return l.faulty("only Distinct can be approximate")
	}
	l.spec.Kind = local.ApproxDistinct
	return l
}

// Kind returns the way in which the limit counts.
func (l Limit) Kind() Kind {
	if l.spec.Kind == local.ApproxDistinct {
		return KindDistinct
	}
	return Kind(l.spec.Kind)
}

// Rate returns the limit's count and period. The period is zero for [Quota],
// [Concurrency] and [Unlimited], and 30 days for a calendar month.
func (l Limit) Rate() (n int64, per time.Duration) {
	if l.spec.Kind == local.Concurrency {
		return l.spec.N, 0
	}
	return l.spec.N, l.spec.Per.Duration()
}

// Burst returns the most tokens that the limit holds at once.
func (l Limit) Burst() int64 { return l.spec.Burst }

// String describes the limit, as in "TokenBucket 100 per 1s, burst 200".
func (l Limit) String() string {
	s := &l.spec
	text, per := fmt.Sprintf("%s %d", kindNames[s.Kind], s.N), s.Per.Duration()
	switch s.Kind {
	case 0:
		return "no limit set"
	case local.Unlimited:
		return kindNames[s.Kind]
	case local.Concurrency:
		return text
	case local.Cooldown:
		return fmt.Sprintf("Cooldown %v", per)
	case local.TokenBucket:
		return fmt.Sprintf("%s per %v, burst %d", text, per, s.Burst)
	case local.LeakyBucket:
		return fmt.Sprintf("%s per %v, queue %d", text, per, s.Queue)
	case local.Quota:
		return text + " until " + time.UnixMicro(int64(s.Until)).UTC().Format(time.RFC3339)
	case local.Calendar:
		return fmt.Sprintf("%s per %v in %v%s", text, Period(max(slices.Index(periodLengths[:], s.Per), 0)), s.Zone, describeAnchor(s))
	}
	return fmt.Sprintf("%s per %v", text, per)
}

// describeAnchor returns the end of a calendar's description, such as ", from day 15 at 09:30:00".
func describeAnchor(s *local.Limit) string {
	switch {
	case s.Anchor == 0:
		return ""
	case s.Per == local.CalendarMonth:
		return s.AnchorTime().Format(", from day 2 at 15:04:05")
	case s.Per == local.CalendarWeek:
		return s.AnchorTime().Format(", from Monday at 15:04:05")
	}
	return s.AnchorTime().Format(", from 15:04:05")
}

func counted(kind local.Kind, n int64) Limit {
	l := Limit{spec: local.Limit{Kind: kind, N: n, Burst: n}}
	if n < 0 || n > local.MaxTokens {
		return l.faulty("n, %d, must be from 0 to 10^12", n)
	}
	return l
}

func periodic(kind local.Kind, n int64, per time.Duration) Limit {
	l := counted(kind, n)
	if l.spec.Per = local.Ceil(per); per < time.Microsecond || l.spec.Per >= local.Century {
		return l.faulty("the period, %v, must be at least 1µs and under 100 years", per)
	}
	return l
}

// faulty records the first thing that is wrong with l.
func (l Limit) faulty(format string, args ...any) Limit {
	if l.fault == "" {
		l.fault = fmt.Sprintf(format, args...)
	}
	return l
}

func (l *Limit) check() error {
	s := &l.spec
	switch {
	case s.Kind == 0:
		return errors.New("the limit is the zero Limit; make one with TokenBucket or another kind")
	case l.fault != "":
		return fmt.Errorf("bad %s: %s", kindNames[s.Kind], l.fault)
	case s.Kind.IsBucket() && s.N > 0 && s.Refill(s.Burst) >= local.Century:
		return fmt.Errorf("bad %s: a burst of %d would take over 100 years to refill", kindNames[s.Kind], s.Burst)
	}
	return nil
}
