package stats

import (
	"context"
	"expvar"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"golang.org/x/time/rate"
)

// Exporter takes a registry's counts to statsd, DogStatsD or Prometheus, and expires its idle names.
type Exporter struct {
	feed       *feed
	sink       sink
	prometheus http.Handler
	meters     metric.MeterProvider
	stop       context.CancelFunc
	running    sync.WaitGroup
}

// sink is a destination of the stats.
type sink interface {
	// flush drains the feed. Calls do not overlap.
	flush()
}

// feed is a registry as the settings have it exported.
type feed struct {
	*Registry
	showLocalCache bool
}

// drain returns what each counter has gained since the last call, and the gauges. Calls must not overlap.
func (f *feed) drain() (gains, gauges map[string]uint64) {
	gauges = f.runtime.read()
	return f.filter(f.Registry.drain()), gauges
}

func (f *feed) filter(counts map[string]uint64) map[string]uint64 {
	if !f.showLocalCache {
		maps.DeleteFunc(counts, func(name string, _ uint64) bool { return strings.HasSuffix(name, localCacheStat) })
	}
	return counts
}

// Export checks the settings, and flushes at their interval until [Exporter.Close]. A registry may have
// one exporter.
func Export(r *Registry, s Settings, log *slog.Logger) (*Exporter, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	e := &Exporter{feed: &feed{r, s.LocalCacheBytes != 0}, meters: noop.NewMeterProvider()}
	var err error
	switch {
	case s.Disabled:
		e.sink = logSink{e.feed, slog.New(slog.DiscardHandler)}
	case s.UseStatsd:
		e.sink, err = newStatsdSink(e.feed, &s, log)
	case s.UseDogStatsd:
		e.sink, err = newDogStatsdSink(e.feed, &s, log)
	case s.UsePrometheus:
		err = e.usePrometheus(&s, log)
	default:
		e.sink = logSink{e.feed, log}
	}
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.running.Go(func() { e.run(ctx, s.FlushInterval) })
	return e, nil
}

func (e *Exporter) usePrometheus(s *Settings, log *slog.Logger) error {
	c, err := newCollector(e.feed, s, log)
	if err != nil {
		return err
	}
	e.sink = c
	e.prometheus, e.meters, err = newEndpoint(c, s.PrometheusPath, log)
	return err
}

func (e *Exporter) run(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case now := <-ticker.C:
			e.sink.flush()
			e.feed.expire(now)
		}
	}
	e.sink.flush()
}

// Close flushes a last time. A statsd that is away or stalled is logged as at any flush, and holds
// Close up for a few seconds at most.
func (e *Exporter) Close() error {
	e.stop()
	e.running.Wait()
	return nil
}

// Prometheus returns the handler for PROMETHEUS_ADDR, which answers at PROMETHEUS_PATH. It is nil
// unless the stats go to Prometheus.
func (e *Exporter) Prometheus() http.Handler { return e.prometheus }

// MeterProvider returns the provider for allot's own metrics, which only Prometheus gets.
func (e *Exporter) MeterProvider() metric.MeterProvider { return e.meters }

// Debug returns the handler for /stats. It has a line "name: value" for each counter and expvar.
func (e *Exporter) Debug() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		totals := e.feed.filter(e.feed.totals())
		for _, name := range slices.Sorted(maps.Keys(totals)) {
			fmt.Fprintf(w, "%s: %d\n", name, totals[name])
		}
		expvar.Do(func(v expvar.KeyValue) { fmt.Fprintf(w, "%s: %s\n", v.Key, v.Value) })
	})
}

// logSink logs the service's counters that have changed, at the level debug.
type logSink struct {
	feed *feed
	log  *slog.Logger
}

func (s logSink) flush() {
	gains, _ := s.feed.drain()
	for name, gain := range gains {
		if gain > 0 && !strings.HasPrefix(name, runtimePrefix) {
			s.log.Debug("a counter has risen", "name", name, "by", gain)
		}
	}
}

const warningInterval = 10 * time.Minute

// warning logs a fault that may last, once in each warningInterval.
type warning struct {
	log       *slog.Logger
	message   string
	sometimes rate.Sometimes
}

func newWarning(log *slog.Logger, message string) *warning {
	return &warning{log: log, message: message, sometimes: rate.Sometimes{Interval: warningInterval}}
}

func (w *warning) report(err error) {
	w.sometimes.Do(func() { w.log.Warn(w.message, "error", err) })
}
