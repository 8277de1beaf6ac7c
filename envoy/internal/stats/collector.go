package stats

import (
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/statsd_exporter/pkg/mapper"
)

// collector is the sink for Prometheus. It maps each stat once, and adds its gains to the series that it
// maps to. Several stats may share a series, which must not fall when one of them expires: that would
// read as a restart. It goes with the last of them.
type collector struct {
	feed     *feed
	mappings *mappings

	mu           sync.Mutex
	byStat       map[string]*series // nil for a stat that is dropped
	byID         map[string]*series
	responseTime *observer // nil if it is dropped
}

// series is a counter or a gauge.
type series struct {
	*target
	kind    prometheus.ValueType
	value   float64
	changed time.Time
}

func newCollector(f *feed, s *Settings, log *slog.Logger) (*collector, error) {
	m, err := newMappings(s, log)
	if err != nil {
		return nil, err
	}
	return &collector{feed: f, mappings: m, byID: map[string]*series{}, responseTime: newObserver(m, responseTimeStat)}, nil
}

func (c *collector) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.update(time.Now())
}

func (c *collector) update(now time.Time) {
	gains, gauges := c.feed.drain()
	byStat := make(map[string]*series, len(gains)+len(gauges))
	for stat, gain := range gains {
		s := c.seriesOf(stat, mapper.MetricTypeCounter, prometheus.CounterValue)
		byStat[stat] = s
		if s != nil && gain > 0 {
			s.value += float64(gain) * s.scale
			s.changed = now
		}
	}
	for stat, value := range gauges {
		s := c.seriesOf(stat, mapper.MetricTypeGauge, prometheus.GaugeValue)
		byStat[stat] = s
		if s != nil {
			s.value = float64(value) * s.scale
			s.changed = now
		}
	}
	c.byStat = byStat
	clear(c.byID)
	for _, s := range byStat {
		if s != nil {
			c.byID[s.id] = s
		}
	}
	if c.responseTime != nil {
		c.responseTime.update(c.feed.calls.snapshot(), now)
	}
}

func (c *collector) seriesOf(stat string, statKind mapper.MetricType, kind prometheus.ValueType) *series {
	if s, known := c.byStat[stat]; known {
		return s
	}
	t := c.mappings.find(stat, statKind)
	if t == nil {
		return nil
	}
	if c.byID[t.id] == nil {
		c.byID[t.id] = &series{target: t, kind: kind}
	}
	return c.byID[t.id]
}

// Describe sends nothing, since the names are not known ahead.
func (*collector) Describe(chan<- *prometheus.Desc) {}

// Collect sends the counts as they are now.
func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.update(now)
	helps := map[string]string{} // by name, since its series must agree
	for _, s := range c.byID {
		if s.rule.Ttl > 0 && now.Sub(s.changed) > s.rule.Ttl {
			s.value = 0
			continue
		}
		if helps[s.name] == "" {
			helps[s.name] = s.help
		}
		desc := prometheus.NewDesc(s.name, helps[s.name], nil, s.labels)
		metric, err := prometheus.NewConstMetric(desc, s.kind, s.value)
		metrics <- orInvalid(desc, metric, err)
	}
	if c.responseTime != nil {
		c.responseTime.collect(metrics)
	}
}

// orInvalid returns the metric, or else one that has the scrape report err and go on.
func orInvalid(desc *prometheus.Desc, metric prometheus.Metric, err error) prometheus.Metric {
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}
