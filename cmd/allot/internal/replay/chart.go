package replay

import (
	"slices"
	"time"

	"github.com/allot/allot/cmd/allot/internal/chart"
)

// Chart draws requests over time, and refusals below them: those are often too few to show on one scale.
func (r *Report) Chart(title string) chart.Chart {
	t := &r.timeline
	step := t.step().length
	line := func(name string, color chart.Color, count func(point) int64) chart.Line {
		l := chart.Line{Name: name, Color: color}
		for i, p := range t.points {
			l.Points = append(l.Points, chart.Point{At: time.Duration(i) * step, Value: float64(count(p))})
		}
		// The last interval has an end too, so that even a single one makes a line.
		l.Points = append(l.Points, chart.Point{At: time.Duration(len(t.points)) * step, Value: l.Points[len(l.Points)-1].Value})
		return l
	}
	c := chart.Chart{
		Title: title, Subtitle: r.headline(), Unit: "requests per " + t.step().name,
		Origin: time.UnixMicro(t.start).In(r.From.Location()),
		Lines:  []chart.Line{line("requests", chart.Blue, func(p point) int64 { return p.requests })},
	}
	if len(r.Warnings) > 0 {
		c.Subtitle += "; see the warnings"
	}
	if slices.ContainsFunc(r.Rules, func(rule Rule) bool { return rule.Shadow }) {
		c.Below = append(c.Below, line("shadow refusals", chart.Gray, func(p point) int64 { return p.shadowed }))
	}
	c.Below = append(c.Below, line("refused", chart.Red, func(p point) int64 { return p.refused }))
	if r.Against != nil {
		c.Below = append(c.Below, line("newly refused", chart.Purple, func(p point) int64 { return p.newlyRefused }))
	}
	return c
}
