package chart

import (
	"math"
	"slices"
)

func (p Point) known() bool { return !math.IsNaN(p.Value) && !math.IsInf(p.Value, 0) }

// thin keeps, of the points in each column, the first, lowest, highest and last, and
// one gap if there is any. A line through those covers the same pixels.
func thin(points []Point, column func(Point) int) (kept []Point) {
	for len(points) > 0 {
		n, low, high, gap := 0, 0, 0, 0
		for here := column(points[0]); n < len(points) && column(points[n]) == here; n++ {
			p := points[n]
			if !p.known() {
				gap = n
				continue
			}
			if !points[low].known() || p.Value < points[low].Value {
				low = n
			}
			if !points[high].known() || p.Value > points[high].Value {
				high = n
			}
		}
		picks := []int{0, low, high, gap, n - 1}
		slices.Sort(picks)
		for _, i := range slices.Compact(picks) {
			kept = append(kept, points[i])
		}
		points = points[n:]
	}
	return kept
}
