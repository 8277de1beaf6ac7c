package local

import (
	"math"
	"math/bits"
	"time"
)

// Micros is a time on a record's clock, or a span of it, in microseconds:
// the finest unit in which Lua's numbers hold today's date exactly.
type Micros int64

// Spans of a record's clock.
const (
	Millisecond Micros = 1000
	Second             = 1000 * Millisecond
	Day                = 24 * 3600 * Second

	// Century is the longest span. A wait this long stands for "never".
	Century = 36500 * Day
)

// Never is the wait for something that will not happen.
const Never time.Duration = math.MaxInt64

// Ceil converts d, rounding up, so that a limit is never made looser.
func Ceil(d time.Duration) Micros {
	m := Micros(d / time.Microsecond)
	if d%time.Microsecond > 0 {
		m++
	}
	return m
}

// Duration converts a span; a century or more becomes [Never].
func (m Micros) Duration() time.Duration {
	if m >= Century {
		return Never
	}
	return time.Duration(m) * time.Microsecond
}

// after adds a span to a time on the node's clock, keeping Never what it is.
func after(t, d time.Duration) time.Duration {
	if d > Never-t {
		return Never
	}
	return t + d
}

// mulDiv returns a*b/c and the remainder without overflow. A quotient above
// most is returned as most, with no remainder.
func mulDiv(a, b, c, most int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return most, 0
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	if q >= uint64(most) {
		return most, 0
	}
	return int64(q), int64(r)
}

// times multiplies token counts, stopping at MaxUsage.
func times(a, b int64) int64 {
	if hi, lo := bits.Mul64(uint64(a), uint64(b)); hi == 0 && lo < MaxUsage {
		return int64(lo)
	}
	return MaxUsage
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
