package stats

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	// From v0.31 the mapper refuses timer_type, which Envoy Gateway's file has.
	"github.com/prometheus/statsd_exporter/pkg/mapper"
)

// defaultMappings takes a pattern for the suffix of EXTRA_TAGS, and the scale of response times from
// milliseconds. In the name of a rule's stat, the first segment after the domain is key1 and the next, if
// any, is key2. Deeper rules are summed.
//
// Only the first mapping allows for tags. With those, dashboards know every other stat by its unmapped name.
const defaultMappings = `
defaults:
  match_type: regex
mappings:
  - match: '^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.([^.]*).*\.` + hitStats + `%s$'
    name: ratelimit_service_rate_limit_${4}
    help: &hits Hits of the rules under a domain and its first two keys.
    labels: {domain: $1, key1: $2, key2: $3}
  - match: '^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.` + hitStats + `$'
    name: ratelimit_service_rate_limit_${3}
    help: *hits
    labels: {domain: $1, key1: $2}
  - match: '^ratelimit\.service\.call\.should_rate_limit\.(\w+)$'
    name: ratelimit_service_should_rate_limit_error
    help: Requests that got an error.
    labels: {err_type: $1}
  - match: '^ratelimit_server\.(\w+)\.total_requests$'
    name: ratelimit_service_total_requests
    help: Calls over gRPC.
    labels: {grpc_method: $1}
  - match: '^ratelimit_server\.(\w+)\.response_time$'
    name: ratelimit_service_response_time_seconds
    help: How long calls over gRPC took.
    labels: {grpc_method: $1}
    observer_type: histogram
    scale: %g
`

const (
	hitStats    = "(total_hits|total_negative_hits|within_limit|near_limit|over_limit|shadow_mode)"
	defaultHelp = "A stat of the rate limit service."
)

// mappings gives statsd names their Prometheus names and labels, by the rules of statsd_exporter.
type mappings struct {
	mapper    mapper.MetricMapper
	tagSuffix string
}

// target is the series that a stat goes to.
type target struct {
	rule   *mapper.MetricMapping
	id     string // the name and labels
	name   string
	help   string
	labels prometheus.Labels
	scale  float64
}

func newMappings(s *Settings, log *slog.Logger) (*mappings, error) {
	m := &mappings{mapper: mapper.MetricMapper{Logger: log}, tagSuffix: tagSuffix(sortedTags(s.ExtraTags))}
	if s.PrometheusMapperYAML != "" {
		if err := m.mapper.InitFromFile(s.PrometheusMapperYAML); err != nil {
			return nil, fmt.Errorf("PROMETHEUS_MAPPER_YAML: %w", err)
		}
		return m, nil
	}
	scale := 0.001
	if s.ResponseTimeAsMilliseconds {
		scale = 1
	}
	tags := strings.ReplaceAll(regexp.QuoteMeta(m.tagSuffix), "'", "''") // as YAML has it between single quotes
	return m, m.mapper.InitFromYAMLString(fmt.Sprintf(defaultMappings, tags, scale))
}

// find returns the target of a stat, or nil if it is to be dropped. One that no rule matches keeps its
// name, with underscores for what Prometheus does not allow.
func (m *mappings) find(stat string, kind mapper.MetricType) *target {
	stat += m.tagSuffix
	rule, labels, found := m.mapper.GetMapping(stat, kind)
	if !found {
		defaults := m.mapper.Defaults
		rule = &mapper.MetricMapping{Name: stat, Ttl: defaults.Ttl, ObserverType: defaults.ObserverType}
	}
	if rule.Action == mapper.ActionTypeDrop || rule.Name == "" {
		return nil
	}
	// To Prometheus an empty label is an absent one, and two series that differ only so are the same.
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	t := &target{rule: rule, name: mapper.EscapeMetricName(rule.Name), help: cmp.Or(rule.HelpText, defaultHelp), labels: labels, scale: 1}
	t.id = fmt.Sprintf("%s%q", t.name, labels) // in the order of the keys
	if rule.Scale.Set {
		t.scale = rule.Scale.Val
	}
	return t
}
