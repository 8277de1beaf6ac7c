// Package audit judges a rate limiter from outside. For each kind of limit it
// has an exact limiter, written to be plainly right, and a check that a record
// of admissions fits the limit in every interval.
//
// It shares no code with the library, so that a fault there cannot excuse
// itself here. Times are Unix nanoseconds, the arithmetic is in integers, and
// everything is about one key. Periods and costs must be positive.
package audit

// Limit is one limit as the judge understands it.
type Limit interface {
	// Exact returns a limiter with its whole allowance unspent.
	Exact() Limiter

	// Excess returns the most tokens by which admissions overran the limit in
	// any interval, or 0 if they fit. An interval counts only the admissions
	// whose whole call lies inside it, so a slow call can hide an overrun but
	// never invent one. The admissions may be in any order and are not
	// changed. It takes O(n log n) time.
	Excess(admissions []Admission) int64
}

// Limiter is an exact limiter. It is not safe for concurrent use.
type Limiter interface {
	// Allow charges cost and reports true if the limit has room for all of it
	// at now, which must not be earlier than in the previous call.
	Allow(now, cost int64) bool
}

// Admission is one call that a limiter allowed.
type Admission struct {
	Before int64 // the clock just before the call
	After  int64 // the clock just after it
	Cost   int64
}
