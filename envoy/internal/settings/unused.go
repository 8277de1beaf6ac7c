package settings

import (
	"maps"
	"path"
	"slices"

	"github.com/caarlos0/env/v11"
)

// Unused is some variables that are set and have no effect.
type Unused struct {
	Names []string
	Why   string
}

// unusedGroup is the variables that have no effect for one reason.
type unusedGroup struct {
	applies  bool
	patterns []string // of path.Match
	why      string
}

// unusedGroups returns first the tuning whose purpose is gone, and then what belongs to a feature that
// can be off.
func (s *Settings) unusedGroups() []unusedGroup {
	const always = true
	usesRedisTLS := s.Redis.UseTLS || s.UsePerSecond && s.PerSecondRedis.UseTLS
	return []unusedGroup{
		{always, []string{"REDIS_*PIPELINE_WINDOW", "REDIS_*PIPELINE_LIMIT", "REDIS_*CLUSTER_PIPELINE_PARALLELISM"},
			"concurrent calls to Redis always share pipelines"},
		{always, []string{"REDIS_*POOL_ON_EMPTY_BEHAVIOR"}, "no request waits for a connection past ALLOT_TIMEOUT"},
		{always, []string{"REDIS_STARTUP_*"}, "the service starts and answers while Redis is away, and keeps trying to reach it"},
		{always, []string{"EXPIRATION_JITTER_MAX_SECONDS"}, "a key has one record for all its windows, which expires when it is no longer needed"},
		{always, []string{"LOCAL_CACHE_SIZE_IN_BYTES"},
			"keys that are over their limits are always answered from memory, whatever the size; it only turns on the stat over_limit_with_local_cache"},
		{always, []string{"MEMCACHE_*"}, "counts are kept in Redis"},
		{always, []string{"GRPC_SERVER_TLS_CA_CERT"},
			"Envoy's service does not read it either; to require client certificates, set GRPC_CLIENT_TLS_CACERT"},
		{!s.Log.isJSON(), []string{"LOG_FORMAT"}, "anything but json means text"},

		{s.ConfigType != FromFiles, []string{"RUNTIME_*"}, "CONFIG_TYPE is not " + FromFiles},
		{s.ConfigType != FromXDS, []string{"CONFIG_GRPC_XDS_*", "XDS_CLIENT_*"}, "CONFIG_TYPE is not " + FromXDS},
		{!s.XDS.UseTLS, []string{"CONFIG_GRPC_XDS_*_TLS_*"}, "CONFIG_GRPC_XDS_SERVER_USE_TLS is not true"},
		{!s.GRPC.UseTLS, []string{"GRPC_SERVER_TLS_*", "GRPC_CLIENT_TLS_*"}, "GRPC_SERVER_USE_TLS is not true"},
		{s.GRPC.Socket != "", []string{"GRPC_HOST", "GRPC_PORT"}, "GRPC_UDS is set"},
		{!s.UsePerSecond, []string{"REDIS_PERSECOND_*"}, "REDIS_PERSECOND is not true"},
		{!usesRedisTLS, []string{"REDIS_TLS_*"}, "REDIS_TLS is not true"},
		{s.Redis.Type != Sentinel, []string{"REDIS_SENTINEL_AUTH"}, "REDIS_TYPE is not sentinel"},
		{s.PerSecondRedis.Type != Sentinel, []string{"REDIS_PERSECOND_SENTINEL_AUTH"}, "REDIS_PERSECOND_TYPE is not sentinel"},
		{!s.Answers.Headers, []string{"LIMIT_*_HEADER"}, "LIMIT_RESPONSE_HEADERS_ENABLED is not true"},
		{s.Stats.Disabled, []string{"STATSD_*", "*DOG_STATSD*", "USE_PROMETHEUS", "PROMETHEUS_*", "EXTRA_TAGS"}, "DISABLE_STATS is true"},
		{!s.Stats.UseStatsd && !s.Stats.UseDogStatsd, []string{"STATSD_*"}, "neither USE_STATSD nor USE_DOG_STATSD is true"},
		{!s.Stats.UseDogStatsd, []string{"*DOG_STATSD_MOGRIFIER*"}, "USE_DOG_STATSD is not true"},
		{!s.Stats.UsePrometheus, []string{"PROMETHEUS_*"}, "USE_PROMETHEUS is not true"},
		{!s.Tracing.Enabled, []string{"TRACING_*"}, "TRACING_ENABLED is not true"},
	}
}

// findUnused gives each variable once. It leaves out those that only spell out a default.
func (s *Settings) findUnused(environment map[string]string) ([]Unused, error) {
	fields, err := env.GetFieldParams(new(Settings))
	if err != nil {
		return nil, err
	}
	changed := maps.Clone(environment)
	maps.DeleteFunc(changed, func(_, value string) bool { return value == "" })
	for _, field := range fields {
		value := changed[field.Key]
		isZero := value == "false" || value == "0"
		if value == field.DefaultValue || isZero && !field.HasDefaultValue {
			delete(changed, field.Key)
		}
	}
	var unused []Unused
	for _, group := range s.unusedGroups() {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(changed)), func(name string) bool { return !group.holds(name) })
		for _, name := range names {
			delete(changed, name)
		}
		if len(names) > 0 {
			unused = append(unused, Unused{names, group.why})
		}
	}
	return unused, nil
}

func (g unusedGroup) holds(name string) bool {
	return g.applies && slices.ContainsFunc(g.patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // the patterns are well formed
		return matches
	})
}
