package workload

import (
	"fmt"
	"math"
	"sort"
	"time"

	"github.com/allot/allot/cmd/allot/internal/trace"
)

// Replay plans the rows of a trace, which must not be empty, at speed times
// their recorded pace. It stops after cutoff of real time unless that is 0.
func Replay(rows []trace.Row, speed float64, cutoff time.Duration) (Schedule, error) {
	if !(speed > 0) || math.IsInf(speed, 0) {
		return Schedule{}, fmt.Errorf("the speed is %v; want a number above 0", speed)
	}
	if cutoff < 0 {
		return Schedule{}, fmt.Errorf("the duration is %v; want more than 0", cutoff)
	}
	due := func(i int) float64 { return (rows[i].Seconds - rows[0].Seconds) / speed }
	if cutoff > 0 {
		rows = rows[:sort.Search(len(rows), func(i int) bool { return due(i) > cutoff.Seconds() })]
	}
	seconds := due(len(rows) - 1)
	if seconds > MaxDuration.Seconds() {
		return Schedule{}, fmt.Errorf("the replay would take %.0f s, over the limit of %v; raise the speed or set a duration", seconds, MaxDuration)
	}
	if err := checkSize(float64(len(rows)), float64(len(rows))/max(seconds, 1)); err != nil {
		return Schedule{}, err
	}

	plan := Schedule{Arrivals: make([]Arrival, len(rows))}
	keys := map[string]int{}
	for i, row := range rows {
		key, seen := keys[row.Key]
		if !seen {
			key = len(plan.Keys)
			keys[row.Key] = key
			plan.Keys = append(plan.Keys, row.Key)
		}
		plan.Length = time.Duration(due(i) * float64(time.Second))
		plan.Arrivals[i] = Arrival{At: plan.Length, Key: key, Cost: row.Cost}
	}
	return plan, nil
}
