// Package manualtime runs a limiter without Redis on a time that its caller sets, such as that of
// a log. The limiter's own timers then never run, so the same calls always get the same answers.
//
// Package allot imports this one and fills in its functions, which keeps them out of the public API.
package manualtime

import "time"

// Limiter is a *allot.Limiter.
type Limiter interface{ Prefix() string }

// Driver does for a limiter what the passing of time would. It is for one goroutine, the one
// that calls the limiter.
type Driver interface {
	// Advance moves the limiter's clock to a date, which must not be before the last.
	Advance(to time.Time)
	// Sweep frees the memory of keys that have expired, and returns how many are left. It changes
	// no answer, and takes time in proportion to the keys.
	Sweep() (live int)
}

var (
	// Drive stops the clock of a new limiter from allot.NewLocal, at a date. The limiter must not
	// be used to wait, or for slots and holds.
	Drive func(lim Limiter, start time.Time) Driver

	// IsDriven reports whether a limiter has been given to Drive.
	IsDriven func(lim Limiter) bool
)
