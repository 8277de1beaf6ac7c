// Package chart draws lines over time as SVG. A picture has its own background, light
// or dark as the reader prefers, so it reads on any page.
package chart

import "time"

// Chart is some lines over a time axis and a vertical axis, which starts at zero.
type Chart struct {
	Title, Subtitle string
	Unit            string // of the vertical axis

	// Origin, unless zero, is the date of time 0. The axis then shows dates, in its
	// zone, and not the time that has passed.
	Origin time.Time

	Lines []Line // later ones are drawn on top
	Spans []Span
	Marks []Mark

	// Below is drawn in a second plot with a vertical axis of its own, for values that
	// would be lost under Lines. It must cover the same time.
	Below []Line
}

// Point is a value at a time. A value that is NaN or infinite leaves a gap in a line.
type Point struct {
	At    time.Duration
	Value float64
}

// Line is a series, in order of time. One of any length may be given: it is thinned to
// the picture's width, and keeps its peaks and troughs.
type Line struct {
	Name   string // in the legend, unless empty
	Color  Color
	Dashed bool
	Points []Point
}

// Span shades a stretch of time.
type Span struct {
	Name     string
	From, To time.Duration
}

// Mark is a dot, with an optional label.
type Mark struct {
	Name  string
	Color Color
	Point
}

// Color has enough contrast with both backgrounds.
type Color string

// The colors. The zero value is drawn as Gray.
const (
	Gray   Color = "#7d8590"
	Blue   Color = "#2f81f7"
	Orange Color = "#d9730d"
	Green  Color = "#2da44e"
	Red    Color = "#e5484d"
	Purple Color = "#8957e5"
)
