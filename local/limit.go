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
	HoldID // no limit at all, but the record of a [Hold]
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
	// Anchor is how long after the start of a day, week or month a Calendar's period begins, on
	// the zone's wall clock and in whole seconds. Limits that differ in it have separate records.
	Anchor Micros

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
	start = l.periodStart(t, 0)
	if now < start { // the anchor's day or time is yet to come
		return l.periodStart(t, -1), start
	}
	end = l.periodStart(t, 1)
	if now >= end { // the clocks went back across the start of the next
		return end, l.periodStart(t, 2)
	}
	return start, end
}

// periodStart is when a calendar's period begins in the day, week or month that is so many
// after that of t.
func (l *Limit) periodStart(t time.Time, after int) Micros {
	year, month, day := t.Date()
	anchorDay := int(l.Anchor / Day)
	switch l.Per {
	case CalendarWeek:
		day += 7*after - daysSinceMonday(t) + anchorDay
	case CalendarMonth:
		month += time.Month(after)
		lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		day = min(1+anchorDay, lastDay)
	default:
		day += after
	}
	return firstInstant(time.Date(year, month, day, 0, 0, int(l.Anchor%Day/Second), 0, time.UTC), l.Zone)
}

// AnchorAt returns the Anchor with which a calendar's periods begin on the day and at the time of t.
func (l *Limit) AnchorAt(t time.Time) Micros {
	t = t.In(l.Zone)
	hour, minute, second := t.Clock()
	anchor := Micros((hour*60+minute)*60+second) * Second
	switch l.Per {
	case CalendarWeek:
		anchor += Micros(daysSinceMonday(t)) * Day
	case CalendarMonth:
		anchor += Micros(t.Day()-1) * Day
	}
	return anchor
}

// AnchorTime returns a time that has the calendar's Anchor, in January 2024. That month begins
// on a Monday, has 31 days, and has no change of clocks in any zone.
func (l *Limit) AnchorTime() time.Time {
	return time.Date(2024, time.January, 1, 0, 0, int(l.Anchor/Second), 0, l.Zone)
}

func daysSinceMonday(t time.Time) int { return (int(t.Weekday()) + 6) % 7 }

// firstInstant is when the clocks of a zone first show a reading or a later one; the reading is
// given as a time in UTC. Where the clocks skip it or show it twice, time.Date may pick either side.
func firstInstant(reading time.Time, zone *time.Location) Micros {
	t := reading.Add(-24 * time.Hour).In(zone)
	for {
		_, offset := t.Zone()
		first := max(t.Unix(), reading.Unix()-int64(offset))
		_, change := t.ZoneBounds()
		if !change.After(t) || first < change.Unix() {
			return Micros(first) * Second
		}
		t = change
	}
}
