package chart

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func draw(t *testing.T, c Chart) (svg string, labels []string) {
	t.Helper()
	var parsed struct {
		Text []string `xml:"text"`
	}
	svg = string(c.SVG())
	if err := xml.Unmarshal([]byte(svg), &parsed); err != nil || strings.Contains(svg, "NaN") || strings.Contains(svg, "Inf") {
		t.Fatalf("%v in\n%s", err, svg)
	}
	return svg, parsed.Text
}

func TestALongLineKeepsItsExtremes(t *testing.T) {
	points := make([]Point, 200_000)
	for i := range points {
		points[i] = Point{time.Duration(i) * time.Second, 50}
	}
	points[70_001].Value, points[70_003].Value, points[150_000].Value = 900, 1, math.NaN()
	c := Chart{Lines: []Line{{Points: points}}}
	svg, _ := draw(t, c)
	for _, p := range []Point{points[70_001], points[70_003]} {
		if want := fmt.Sprintf("L%.1f %.1f", c.axes().x(p.At), c.axes().y(p.Value)); !strings.Contains(svg, want) {
			t.Errorf("%v is not drawn", p)
		}
	}
	if pieces := strings.Count(svg, "h0"); len(svg) > 50_000 || pieces != 2 {
		t.Errorf("got %d bytes and %d pieces of line; want a small picture with one gap", len(svg), pieces)
	}
}

func TestLabels(t *testing.T) {
	over := func(length time.Duration, value float64) []Line {
		return []Line{{Points: []Point{{0, 0}, {length, value}}}}
	}
	origin := time.Date(2030, 5, 1, 9, 30, 0, 0, time.UTC)
	for want, c := range map[string]Chart{
		"1 s":       {Lines: over(5*time.Second, math.Inf(1))},
		"0.3":       {Lines: over(time.Second, 0.4)},
		"12,000":    {Lines: over(time.Second, 10_000)},
		"10:00":     {Lines: over(time.Hour, 1), Origin: origin},
		"May 3":     {Lines: over(7*day, 1), Origin: origin},
		"<a> & b":   {Title: "<a> & b"},
		"away":      {Spans: []Span{{"away", 0, time.Second}}},
		"one point": {Marks: []Mark{{Name: "one point", Point: Point{time.Hour, 3}}}},
	} {
		if _, labels := draw(t, c); !slices.Contains(labels, want) {
			t.Errorf("%q is missing from %q", want, labels)
		}
	}
}

func TestLinesBelowHaveTheirOwnScale(t *testing.T) {
	small := []Line{{Points: []Point{{0, 0}, {time.Second, 4}}}}
	svg, labels := draw(t, Chart{Lines: []Line{{Points: []Point{{0, 0}, {time.Second, 4000}}}}, Below: small})
	_, second, _ := strings.Cut(svg, "<g ")
	if !slices.Contains(labels, "4,000") || !strings.Contains(second, ">4<") || !strings.Contains(svg, `viewBox="0 0 880 730"`) {
		t.Errorf("got %s", svg)
	}
}
