package local

import "time"

// Kind is a way of counting.
type Kind uint8

// The kinds. The zero Kind is none of them.
const (
	TokenBucket Kind = iota + 1
	LeakyBucket
	Cooldown
	FixedWindow
	Calendar
	Quota
	SlidingWindow
	Distinct
	ApproxDistinct
	Concurrency
	Unlimited
)

// Bounds that keep every stored number exact in Lua.
const (
	MaxTokens = 1_000_000_000_000 // in a rate, burst or queue
	MaxUsage  = 1000 * MaxTokens  // recorded against one key
)

// Limit is a valid limit, in the terms the engines count in.
type Limit struct {
	Kind  Kind
	N     int64  // tokens per period
	Per   Micros // the period; for Calendar its usual length, for Concurrency a slot's life
	Burst int64  // the most that can be left: N, except in a bucket
	Queue int64  // tokens that may be booked ahead in a bucket
	Until Micros // the end of a Quota
	Zone  *time.Location

	// These are set only in the limit of a shard.
	Epoch Micros // the split that it is a part of
	Whole *Limit // the limit that it is a fraction of
}

// The values of Per in a Calendar limit.
const (
	CalendarDay   = Day
	CalendarWeek  = 7 * Day
	CalendarMonth = 30 * Day
)

// IsBucket reports whether tokens come back one by one, at an even pace.
func (k Kind) IsBucket() bool { return k == TokenBucket || k == LeakyBucket || k == Cooldown }

// IsCounter reports whether tokens come back all at once, if at all.
func (k Kind) IsCounter() bool { return k == FixedWindow || k == Calendar || k == Quota }

// IsLasting reports whether the kind's usage must outlast a loss of Redis's data.
func (k Kind) IsLasting() bool { return k == Calendar || k == Quota }

// IsSet reports whether the kind counts members, not tokens.
func (k Kind) IsSet() bool { return k == Distinct || k == ApproxDistinct || k == Concurrency }

// Dated reports whether the kind goes by the date, not by time elapsed.
func (k Kind) Dated() bool { return k.IsCounter() || k == ApproxDistinct }

// HasEnded reports whether the limit is a quota whose time is up.
func (l *Limit) HasEnded(now Micros) bool { return l.Kind == Quota && now >= l.Until }

// MaxCost is the largest cost that the limit can ever admit.
func (l *Limit) MaxCost() int64 {
	if l.Kind == LeakyBucket || l.N == 0 {
		return l.N
	}
	return l.Burst
}

// Span is the window length that sets this limit's counters apart from those
// of other limits of its kind, or zero if they all share one set.
func (l *Limit) Span() Micros {
	if l.Kind.IsBucket() || l.Kind == Quota || l.Kind == Concurrency {
		return 0
	}
	return l.Per
}

// rate is N per Per, in tokens a second.
func (l *Limit) rate() float64 { return float64(l.N) / float64(l.Per) * 1e6 }

// Refill is the time in which n tokens come back to a bucket, rounded down.
func (l *Limit) Refill(n int64) Micros {
	span, _ := mulDiv(n, int64(l.Per), l.N, int64(Century))
	return Micros(span)
}

// Window returns the bounds of the window that holds now.
func (l *Limit) Window(now Micros) (start, end Micros) {
	if l.Kind != Calendar {
		start = now - now%l.Per
		return start, start + l.Per
	}
	t := time.UnixMicro(int64(now)).In(l.Zone)
	year, month, day := t.Date()
	months, days := 0, 1
	switch l.Per {
	case CalendarWeek:
		day, days = day-(int(t.Weekday())+6)%7, 7
	case CalendarMonth:
		day, months, days = 1, 1, 0
	}
	bound := func(i int) Micros { return startOfDay(year, month+time.Month(i*months), day+i*days, l.Zone) }
	start, end = bound(0), bound(1)
	if now >= end { // the clocks went back across midnight
		return end, bound(2)
	}
	return start, end
}

// startOfDay is the first instant of a date. That is midnight, unless the clocks
// skip midnight or strike it twice; time.Date may then pick either side.
func startOfDay(year int, month time.Month, day int, zone *time.Location) Micros {
	midnight := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
	t := time.Unix(midnight, 0).Add(-24 * time.Hour).In(zone)
	for {
		_, offset := t.Zone()
		first := max(t.Unix(), midnight-int64(offset))
		_, change := t.ZoneBounds()
		if !change.After(t) || first < change.Unix() {
			return Micros(first) * Second
		}
		t = change
	}
}
