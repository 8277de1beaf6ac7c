// Package workload plans traffic before a run: when each request arrives, for
// which key, and at which node. It does no I/O, and a seed gives one plan.
package workload

import (
	"fmt"
	"time"
)

// The largest workload that is planned. A run keeps every request in memory.
const (
	MaxRequests = 10_000_000
	MaxRate     = 1_000_000 // requests a second
	MaxKeys     = 1_000_000 // of synthetic load
	MaxDuration = time.Hour
)

// Schedule is a list of requests to make.
type Schedule struct {
	Keys     []string
	Arrivals []Arrival     // by time
	Length   time.Duration // no arrival is later
}

// Arrival is one request.
type Arrival struct {
	At   time.Duration // since the start of the run
	Key  int           // an index into Keys
	Cost int64
}

func checkSize(requests, perSecond float64) error {
	if perSecond > MaxRate {
		return fmt.Errorf("the load reaches %.0f requests/s, over the limit of %d", perSecond, MaxRate)
	}
	if requests > MaxRequests {
		return fmt.Errorf("the run would make %.0f requests, over the limit of %d; shorten it or offer less", requests, MaxRequests)
	}
	return nil
}
