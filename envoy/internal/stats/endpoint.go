package stats

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
)

const maxScrapes = 4 // at once

// newEndpoint returns a handler that shows at path the collector's metrics, those of the process, and
// those of the provider that it also returns.
func newEndpoint(c *collector, path string, log *slog.Logger) (http.Handler, *metric.MeterProvider, error) {
	path = cmp.Or(path, "/metrics")
	if !strings.HasPrefix(path, "/") {
		return nil, nil, fmt.Errorf("PROMETHEUS_PATH is %q, and must start with a slash", path)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, nil, err
	}
	scrape := promhttp.InstrumentMetricHandler(registry, promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		ErrorHandling:       promhttp.ContinueOnError, // a mapping may give two kinds of metric one name
		ErrorLog:            scrapeLog{newWarning(log, "a scrape is incomplete")},
	}))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == path || strings.HasSuffix(path, "/") && strings.HasPrefix(r.URL.Path, path) {
			scrape.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
	return handler, metric.NewMeterProvider(metric.WithReader(reader)), nil
}

// scrapeLog is a [promhttp.Logger].
type scrapeLog struct{ *warning }

func (l scrapeLog) Println(words ...any) { l.report(fmt.Errorf("%.1000s", fmt.Sprint(words...))) }
