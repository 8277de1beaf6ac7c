package stats

import (
	"iter"
	"math"
	"sync/atomic"
	"time"
)

const responseTimeStat = "ratelimit_server.ShouldRateLimit.response_time"

// Durations are rounded up to three significant digits, and each such value has a cell: 1 µs apart up
// to 1 ms, 10 µs apart up to 10 ms, and so on. So a duration is off by 1% or 1 µs at most, and any
// histogram whose bounds have three digits can be made from the cells exactly.
const (
	cellsPerDecade = 900
	lastCell       = 1000 + 5*cellsPerDecade
	maxLatency     = 100 * time.Second // that of the last cell
)

// latencies counts calls by how long they took.
type latencies [lastCell + 1]atomic.Uint64

func (l *latencies) add(took time.Duration) { l[cellOf(took)].Add(1) }

func cellOf(took time.Duration) int {
	units, first := int((min(max(took, 0), maxLatency)+time.Microsecond-1)/time.Microsecond), 0
	for units > 1000 {
		units = (units + 9) / 10
		first += cellsPerDecade
	}
	return first + units
}

// millisecondsOf returns the longest duration in a cell.
func millisecondsOf(cell int) float64 {
	microsecondsPerUnit := 1
	for cell > 1000 {
		cell -= cellsPerDecade
		microsecondsPerUnit *= 10
	}
	return float64(cell*microsecondsPerUnit) / 1000
}

// distribution is a copy of latencies, or the difference of two.
type distribution [lastCell + 1]uint64

func (l *latencies) snapshot() *distribution {
	d := new(distribution)
	for cell := range l {
		d[cell] = l[cell].Load()
	}
	return d
}

// since returns the calls that an earlier snapshot does not have.
func (d *distribution) since(earlier *distribution) *distribution {
	recent := new(distribution)
	for cell := range d {
		recent[cell] = d[cell] - earlier[cell]
	}
	return recent
}

// all yields each duration that there is, in milliseconds and rising, with its number of calls.
func (d *distribution) all() iter.Seq2[float64, uint64] {
	return func(yield func(float64, uint64) bool) {
		for cell := range d {
			if d[cell] > 0 && !yield(millisecondsOf(cell), d[cell]) {
				return
			}
		}
	}
}

func (d *distribution) total() (calls uint64) {
	for cell := range d {
		calls += d[cell]
	}
	return calls
}

// sum is in milliseconds.
func (d *distribution) sum() (sum float64) {
	for ms, calls := range d.all() {
		sum += ms * float64(calls)
	}
	return sum
}

// quantile is in milliseconds, or NaN if there are no calls.
func (d *distribution) quantile(q float64) float64 {
	rank, seen := q*float64(d.total()), uint64(0)
	for ms, calls := range d.all() {
		seen += calls
		if float64(seen) >= rank {
			return ms
		}
	}
	return math.NaN()
}
