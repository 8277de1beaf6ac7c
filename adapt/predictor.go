package adapt

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/allot/allot/internal/forecast"
	"github.com/allot/allot/rules"
)

// predictor is the leader's forecaster. Its history is in Redis, so that a node which
// takes over can start from it.
type predictor struct {
	forecaster *forecast.Forecaster
	config     forecast.Config
	next       int64 // the number of the interval that it is to hear of next
}

// advance records an interval that has ended, and forecasts the next.
func (p *predictor) advance(ctx context.Context, b board, rule *rules.Moving, s *state, n *news) error {
	a, interval := &rule.Adapt, cmp.Or(rule.Adapt.Forecast.Interval, time.Minute)
	length, offered := interval.Microseconds(), n.offered()
	current := n.now / length
	if n.now-s.At > max(5*stepEvery.Microseconds(), length/10) { // nobody knows when those requests came
		s.Before = -1
	}

	last := math.NaN()
	if s.Interval != current*length {
		if s.Interval == (current-1)*length && s.Before >= 0 && offered >= s.Before {
			last = float64(offered - s.Before)
			if err := b.record(ctx, interval, current-1, offered-s.Before); err != nil {
				return err
			}
		}
		if s.Interval, s.Before = current*length, offered; n.now-s.Interval > max(2*stepEvery.Microseconds(), length/10) {
			s.Before = -1 // its start was missed
		}
	}

	scale := interval.Seconds() / seconds(rule)
	config := forecast.Config{Interval: interval, Floor: float64(a.Floor) * scale, Ceiling: float64(a.Ceiling) * scale, NoGuard: a.Forecast.NoGuard}
	switch {
	case p.config == config && p.next == current:
		return nil
	case p.config == config && p.next == current-1 && !math.IsNaN(last):
		p.forecaster.Observe(last)
	default:
		history, err := b.history(ctx, interval, current)
		if err != nil {
			return err
		}
		p.forecaster, p.config = forecast.New(config), config
		p.forecaster.Replay(history)
	}
	p.next, s.Forecast = current, 0
	if next := p.forecaster.Next(); next.Ready {
		if s.Forecast, s.Model = next.Limit/interval.Seconds(), next.Model; next.Anomaly {
			s.Model += "; the last interval was an anomaly"
		}
	}
	return nil
}
