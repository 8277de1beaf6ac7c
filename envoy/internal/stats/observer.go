package stats

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/statsd_exporter/pkg/mapper"
)

// observer shows response times as the histogram or the summary that their mapping asks for.
type observer struct {
	*target
	desc      *prometheus.Desc
	buckets   []float64
	quantiles mapper.SummaryOptions
	calls     *distribution
	// marks is earlier snapshots, oldest first. Quantiles are of the calls since the first.
	marks []mark
}

type mark struct {
	at    time.Time
	calls *distribution
}

// newObserver returns nil if the stat is to be dropped.
func newObserver(m *mappings, stat string) *observer {
	t := m.find(stat, mapper.MetricTypeObserver)
	if t == nil {
		return nil
	}
	o := &observer{
		target: t, desc: prometheus.NewDesc(t.name, t.help, nil, t.labels),
		buckets: m.mapper.Defaults.HistogramOptions.Buckets, quantiles: m.mapper.Defaults.SummaryOptions,
		marks: []mark{{time.Now(), new(distribution)}},
	}
	if own := t.rule.HistogramOptions; own != nil && len(own.Buckets) > 0 {
		o.buckets = own.Buckets
	}
	if own := t.rule.SummaryOptions; own != nil && len(own.Quantiles) > 0 {
		o.quantiles = *own
	}
	return o
}

func (o *observer) update(calls *distribution, now time.Time) {
	o.calls = calls
	maxAge := cmp.Or(o.quantiles.MaxAge, prometheus.DefMaxAge)
	step := maxAge / time.Duration(cmp.Or(o.quantiles.AgeBuckets, prometheus.DefAgeBuckets))
	if now.Sub(o.marks[len(o.marks)-1].at) >= step {
		o.marks = append(o.marks, mark{now, calls})
	}
	for len(o.marks) > 1 && now.Sub(o.marks[0].at) > maxAge {
		o.marks = o.marks[1:]
	}
}

func (o *observer) collect(metrics chan<- prometheus.Metric) {
	if o.calls.total() == 0 {
		return
	}
	build := o.summary
	if o.rule.ObserverType == mapper.ObserverTypeHistogram {
		build = o.histogram
	}
	metric, err := build()
	metrics <- orInvalid(o.desc, metric, err)
}

func (o *observer) histogram() (prometheus.Metric, error) {
	atMost := make(map[float64]uint64, len(o.buckets))
	for _, bound := range o.buckets {
		var within uint64
		for ms, calls := range o.calls.all() {
			if ms*o.scale <= bound {
				within += calls
			}
		}
		atMost[bound] = within
	}
	return prometheus.NewConstHistogram(o.desc, o.calls.total(), o.calls.sum()*o.scale, atMost)
}

func (o *observer) summary() (prometheus.Metric, error) {
	recent := o.calls.since(o.marks[0].calls)
	values := map[float64]float64{}
	for _, q := range o.quantiles.Quantiles {
		values[q.Quantile] = recent.quantile(q.Quantile) * o.scale
	}
	return prometheus.NewConstSummary(o.desc, o.calls.total(), o.calls.sum()*o.scale, values)
}
