package audit

import "math/bits"

// wide is an unsigned 128-bit integer. Tokens times nanoseconds needs one: a
// million tokens a day is already past 2^66.
type wide struct{ hi, lo uint64 }

// product multiplies two numbers that are not negative.
func product(a, b int64) wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return wide{hi, lo}
}

func (a wide) plus(b wide) wide {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	return wide{a.hi + b.hi + carry, lo}
}

// above returns how far a exceeds b, or zero if it does not.
func (a wide) above(b wide) wide {
	if a.less(b) {
		return wide{}
	}
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	return wide{a.hi - b.hi - borrow, lo}
}

func (a wide) less(b wide) bool {
	return a.hi < b.hi || a.hi == b.hi && a.lo < b.lo
}

// ceilDiv divides by d, rounding up. The result must fit an int64.
func (a wide) ceilDiv(d int64) int64 {
	quotient, remainder := bits.Div64(a.hi, a.lo, uint64(d))
	if remainder > 0 {
		quotient++
	}
	return int64(quotient)
}

func larger(a, b wide) wide {
	if a.less(b) {
		return b
	}
	return a
}
