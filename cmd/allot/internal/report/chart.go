package report

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/allot/allot/cmd/allot/internal/chart"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
)

// Chart draws what was offered and admitted under limit, over all keys.
func (r Report) Chart(limit limitspec.Spec) chart.Chart {
	admitted := r.perSecond(r.Series.Admitted)
	c := chart.Chart{
		Title: fmt.Sprintf("%s, %s: %s", english.Plural(len(r.Nodes), "node", ""), english.Plural(r.Keys, "key", ""), r.Limit),
		Subtitle: fmt.Sprintf("Admitted %s of %s tokens, %.1f%% of what an exact limiter would. Over the limit: %s",
			humanize.Comma(r.Admitted.Tokens), humanize.Comma(r.Offered.Tokens), 100*r.Exact.Ratio, humanize.Comma(r.Excess.Tokens)),
		Unit: "tokens a second",
		Lines: []chart.Line{
			{Name: "offered", Color: chart.Orange, Points: r.perSecond(r.Series.Offered)},
			{Name: "admitted", Color: chart.Blue, Points: admitted},
		},
	}
	if r.Excess.WithFallback > r.Excess.Tokens {
		c.Subtitle += ", or " + humanize.Comma(r.Excess.WithFallback) + " counting fallback"
	}
	// A quota has no rate, nor has a month one length. The line, left empty, still sets the axis.
	line, level := chart.Line{Dashed: true}, math.NaN()
	if limit.Rate.Per > 0 {
		line.Name, level = "limit", float64(r.Keys)*float64(limit.Rate.N)/limit.Rate.Per.Seconds()
	}
	line.Points = []chart.Point{{Value: level}, {At: seconds(r.Seconds), Value: level}}
	c.Lines = append(c.Lines, line)

	if len(r.Outage) == 2 {
		c.Spans = []chart.Span{{Name: "Redis is away", From: seconds(r.Outage[0]), To: seconds(r.Outage[1])}}
	}
	for i, n := range r.Nodes {
		if n.KilledAtSeconds > 0 {
			then := admitted[min(int(n.KilledAtSeconds/r.Series.IntervalSeconds), len(admitted)-1)]
			c.Marks = append(c.Marks, chart.Mark{Name: fmt.Sprintf("node %d killed", i+1), Color: chart.Red, Point: then})
		}
	}
	return c
}

// perSecond puts each interval's rate at its middle. A last interval that the run's end
// cuts short is left out, unless it is the only one.
func (r Report) perSecond(tokens []int64) (points []chart.Point) {
	interval := min(seconds(r.Series.IntervalSeconds), seconds(r.Seconds))
	for i, n := range tokens {
		if end := time.Duration(i+1) * interval; end <= seconds(r.Seconds) {
			points = append(points, chart.Point{At: end - interval/2, Value: float64(n) / interval.Seconds()})
		}
	}
	return points
}

func seconds(s float64) time.Duration { return time.Duration(math.Round(s * float64(time.Second))) }
