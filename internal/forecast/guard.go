package forecast

import (
	"math"
	"time"
)

// Patience is how long anomalous traffic must last before it is taken for real. It is
// rounded up to whole intervals: at least 2, and at most half of MaxHistory.
const Patience = 45 * time.Minute

const (
	alarmSigmas = 5
	calmTime    = 5 * time.Minute // within the limit, to end an episode
	peakLife    = time.Hour       // in which the remembered level halves

	// Multiples of the limit from before an episode.
	episodeRise = 1.2 // the most that the season may raise the limit to
	acceptRise  = 2   // the most that is learned when an episode is accepted
)

// guard keeps anomalies from the model. An episode starts with a root far above the
// prediction, or two in a row over the limit. Nothing is learned until the traffic
// calms down, and the episode is forgotten, or until it has lasted so long that it is
// accepted.
type guard struct {
	patience, calmEnough int     // intervals
	fade                 float64 // of peak, each interval

	peak    float64   // the highest recent prediction; a return to it is no anomaly
	flagged bool      // the last interval
	suspect float64   // its root, if it was over the limit and waits to be learned
	episode []float64 // its roots, capped; NaN for a gap
	limit   float64   // the root of the limit when it began
	calm    int       // intervals in a row within the limit
}

func newGuard(interval time.Duration) guard {
	count := func(d time.Duration) int { return int(min(math.Ceil(float64(d)/float64(interval)), MaxHistory/2)) }
	return guard{
		patience: max(count(Patience), 2), calmEnough: count(calmTime),
		fade: math.Pow(0.5, float64(interval)/float64(peakLife)/2),
	}
}

// judge returns the roots to learn now, for the intervals that end with this one, and
// whether they are an episode that has been accepted.
func (g *guard) judge(root float64, b band) (lessons []float64, accepted bool) {
	if len(g.episode) > 0 {
		return g.extend(root, root > g.restrain(b.above(limitSigmas)))
	}
	g.peak = max(g.peak*g.fade, b.center)
	g.limit, b.center = b.above(limitSigmas), g.peak
	suspect := g.suspect
	g.flagged, g.suspect = false, 0

	switch {
	case root > b.above(alarmSigmas), suspect > 0 && root > b.above(limitSigmas):
		return g.extend(root, true)
	case suspect > 0:
		return []float64{suspect, root}, false
	case root > g.limit && g.calmEnough > 1: // a long interval is too long to wait
		g.suspect = root
		return nil, false
	}
	return []float64{root}, false
}

// extend adds an interval to the episode, which may end it.
func (g *guard) extend(root float64, flagged bool) (lessons []float64, accepted bool) {
	g.episode = append(g.episode, min(root, g.limit*math.Sqrt(acceptRise)))
	if g.calm, g.flagged = g.calm+1, flagged; flagged {
		g.calm = 0
	}
	switch {
	case g.calm >= g.calmEnough:
		g.episode = nil
		return []float64{root}, false
	case flagged && len(g.episode) >= g.patience:
		lessons, g.episode = g.episode, nil
		return lessons, true
	}
	return nil, false
}

// skip passes over a gap. One that outlasts the guard's patience ends an episode.
func (g *guard) skip() {
	if g.flagged, g.suspect = false, 0; len(g.episode) > 0 && len(g.episode) < g.patience {
		g.episode = append(g.episode, math.NaN())
	} else {
		g.episode = nil
	}
}

// restrain lowers the root of a limit to what an episode allows.
func (g *guard) restrain(limit float64) float64 {
	if len(g.episode) == 0 {
		return limit
	}
	return min(limit, g.limit*math.Sqrt(episodeRise))
}
