package demo

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/guptarohit/asciigraph"

	"github.com/allot/allot/cmd/allot/internal/report"
)

// plotIndent is the column in which the plot starts.
const plotIndent = 8

// picture draws the run as far as now.
func picture(run report.Run, phases []phase, now time.Duration, l layout) string {
	title := fmt.Sprintf("%d nodes share one limit: %v\n", nodes, limit)
	return title + legend(l) + plot(run, phases, now, l) + phaseMarks(phases, run.Length, l) + "\n" + phaseTable(run, phases, now)
}

// curves are drawn in this order, each over the last. Their strokes differ so
// that they can be told apart without color.
var curves = []struct {
	name    string
	color   asciigraph.AnsiColor
	strokes asciigraph.CharSet
}{
	{"limit", asciigraph.Red, asciigraph.CreateCharSet("·")},
	{"offered", asciigraph.Goldenrod, asciigraph.DefaultCharSet},
	{"admitted", asciigraph.Green, asciigraph.CharSet{
		Horizontal: "━", VerticalLine: "┃", EndCap: "╸", StartCap: "╺",
		ArcDownRight: "┏", ArcDownLeft: "┓", ArcUpRight: "┗", ArcUpLeft: "┛",
	}},
}

func legend(l layout) string {
	text := "requests/s"
	for _, curve := range curves {
		sample := strings.Repeat(curve.strokes.Horizontal, 3)
		if l.color {
			sample = curve.color.String() + sample + asciigraph.Default.String()
		}
		text += "   " + sample + " " + curve.name
	}
	return text + "\n"
}

func plot(run report.Run, phases []phase, now time.Duration, l layout) string {
	var top float64
	for _, p := range phases {
		top = max(top, p.perSecond)
	}
	interval := (run.Length + time.Duration(l.columns) - 1) / time.Duration(l.columns)
	series := run.Series(interval)
	// Point i+1 is interval i, which puts each step in the column where it began.
	// Values stop at the top, so that a stall and its catching up cannot move the axis.
	points := func(tokens []int64) []float64 {
		values := slices.Repeat([]float64{math.NaN()}, len(tokens)+1)
		for i, n := range tokens {
			if now >= min(time.Duration(i+1)*interval, run.Length) {
				values[i+1] = min(float64(n)/series.IntervalSeconds, top)
			}
		}
		values[0] = values[1]
		return values
	}
	data := [][]float64{slices.Repeat([]float64{limit.Rate.PerSecond()}, len(series.Offered)+1), points(series.Offered), points(series.Admitted)}

	var colors []asciigraph.AnsiColor
	var strokes []asciigraph.CharSet
	for _, curve := range curves {
		if strokes = append(strokes, curve.strokes); l.color {
			colors = append(colors, curve.color)
		}
	}
	return asciigraph.PlotMany(data,
		asciigraph.Height(l.rows), asciigraph.LowerBound(0), asciigraph.UpperBound(top),
		asciigraph.SeriesColors(colors...), asciigraph.SeriesChars(strokes...),
		asciigraph.YAxisValueFormatter(func(v float64) string { return humanize.Comma(int64(math.Round(v))) }),
		asciigraph.XAxisRange(0, run.Length.Seconds()), asciigraph.XAxisTickCount(6),
		asciigraph.XAxisValueFormatter(func(v float64) string { return fmt.Sprintf("%.3gs", v) }),
	) + "\n"
}

// phaseMarks names each phase under the column where it begins.
func phaseMarks(phases []phase, length time.Duration, l layout) string {
	var line string
	for _, p := range phases {
		column := plotIndent + int(p.from*time.Duration(l.columns)/length)
		line = fmt.Sprintf("%-*s|%s", column, line, p.name)
	}
	return line + "\n"
}

func phaseTable(run report.Run, phases []phase, now time.Duration) string {
	text := "          offered/s  admitted/s   memory    Redis  fallback\n"
	for _, p := range phases {
		text += p.name
		if seconds := (min(now, p.until) - p.from).Seconds(); seconds > 0 {
			t := run.Tally(p.from, min(now, p.until))
			perSecond := func(a report.Amount) string { return humanize.Comma(int64(math.Round(float64(a.Requests) / seconds))) }
			memory, redis, fallback := t.Sources.Percent()
			text += fmt.Sprintf("%*s%12s%8.1f%%%8.1f%%%9.1f%%", 19-len(p.name), perSecond(t.Offered), perSecond(t.Admitted), memory, redis, fallback)
		}
		text += "\n"
	}
	return text
}

func summary(r report.Report) string {
	return fmt.Sprintf("\nAdmitted %.1f%% of what one exact limiter would.\nExcess: %v.\n%s decisions took %s calls to %s.\n",
		100*r.Exact.Ratio, r.Excess, humanize.Comma(r.Offered.Requests), humanize.Comma(r.Redis.Calls), r.Target)
}
