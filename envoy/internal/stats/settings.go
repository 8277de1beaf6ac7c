package stats

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Settings is the environment variables about metrics.
type Settings struct {
	Disabled      bool              `env:"DISABLE_STATS"`
	FlushInterval time.Duration     `env:"STATS_FLUSH_INTERVAL" envDefault:"10s"`
	ExtraTags     map[string]string `env:"EXTRA_TAGS"`
	// LocalCacheBytes, unless it is zero, has over_limit_with_local_cache exported. The usual mappings
	// for statsd_exporter add that stat to over_limit, so it is only for those who have it already.
	LocalCacheBytes int `env:"LOCAL_CACHE_SIZE_IN_BYTES"`

	UseStatsd      bool   `env:"USE_STATSD" envDefault:"true"`
	StatsdHost     string `env:"STATSD_HOST" envDefault:"localhost"`
	StatsdPort     int    `env:"STATSD_PORT" envDefault:"8125"`
	StatsdProtocol string `env:"STATSD_PROTOCOL" envDefault:"tcp"` // DogStatsD is always over UDP

	UseDogStatsd bool `env:"USE_DOG_STATSD"`
	// Mogrifiers has the NAME of each set of variables DOG_STATSD_MOGRIFIER_NAME_*, which [Export] reads
	// from the environment of the process.
	Mogrifiers []string `env:"USE_DOG_STATSD_MOGRIFIERS"`

	UsePrometheus        bool   `env:"USE_PROMETHEUS"`
	PrometheusAddr       string `env:"PROMETHEUS_ADDR" envDefault:":9090"`
	PrometheusPath       string `env:"PROMETHEUS_PATH" envDefault:"/metrics"`
	PrometheusMapperYAML string `env:"PROMETHEUS_MAPPER_YAML"` // the path of a file
	// ResponseTimeAsMilliseconds changes the default mapping. A file says its own scale.
	ResponseTimeAsMilliseconds bool `env:"PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS"`
}

// check finds the faults that do not depend on which sink is chosen.
func (s *Settings) check() error {
	var chosen []string
	if s.UseStatsd {
		chosen = append(chosen, "USE_STATSD (true unless it is set)")
	}
	if s.UseDogStatsd {
		chosen = append(chosen, "USE_DOG_STATSD")
	}
	if s.UsePrometheus {
		chosen = append(chosen, "USE_PROMETHEUS")
	}
	switch {
	case len(chosen) > 1 && !s.Disabled:
		return fmt.Errorf("only one of %s may be true", strings.Join(chosen, " and "))
	case s.FlushInterval <= 0:
		return errors.New("STATS_FLUSH_INTERVAL must be above zero")
	}
	return nil
}
