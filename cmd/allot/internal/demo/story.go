package demo

import (
	"time"

	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/internal/rate"
)

const nodes = 4

var limit = limitspec.Spec{Kind: limitspec.TokenBucket, Rate: rate.Rate{N: 1000, Per: time.Second}, Burst: 200}

// phase is one part of the story.
type phase struct {
	name        string
	from, until time.Duration
	perSecond   float64 // requests offered to the whole fleet
	cut         bool
}

// story divides a run of the given length into its phases.
func story(length time.Duration) []phase {
	at := func(percent time.Duration) time.Duration { return length * percent / 100 }
	return []phase{
		{name: "calm", from: 0, until: at(20), perSecond: 600},
		{name: "flood", from: at(20), until: at(45), perSecond: 3000},
		{name: "outage", from: at(45), until: at(70), perSecond: 3000, cut: true},
		{name: "recovery", from: at(70), until: length, perSecond: 2000},
	}
}
