// Package settings reads the environment variables of Envoy's rate limit service, under its names and
// with its defaults. Each takes effect, is listed in [Settings.Unused], or is an error.
package settings

import (
	"time"

	"github.com/allot/allot/envoy/internal/stats"
)

// Settings is the whole environment. Get one from [Parse].
type Settings struct {
	Host      string `env:"HOST" envDefault:"0.0.0.0"`
	Port      uint16 `env:"PORT" envDefault:"8080"`
	DebugHost string `env:"DEBUG_HOST" envDefault:"0.0.0.0"`
	DebugPort uint16 `env:"DEBUG_PORT" envDefault:"6070"`
	GRPC      GRPC   `envPrefix:"GRPC_"`
	Log       Log    `envPrefix:"LOG_"`

	ConfigType         string `env:"CONFIG_TYPE" envDefault:"FILE"`
	MergeDomains       bool   `env:"MERGE_DOMAIN_CONFIG"`
	StartWithoutConfig bool   `env:"FORCE_START_WITHOUT_INITIAL_CONFIG"`
	Files              Files  `envPrefix:"RUNTIME_"`
	XDS                XDS

	Answers Answers

	Backend        string   `env:"BACKEND_TYPE" envDefault:"redis"`
	Redis          Redis    `envPrefix:"REDIS_"`
	UsePerSecond   bool     `env:"REDIS_PERSECOND"`
	PerSecondRedis Redis    `envPrefix:"REDIS_PERSECOND_"`
	RedisTLS       RedisTLS `envPrefix:"REDIS_TLS_"` // for both
	CacheKeyPrefix string   `env:"CACHE_KEY_PREFIX"`

	// The default timeout lets an answer arrive inside the 20 ms that Envoy waits.
	Timeout   time.Duration `env:"ALLOT_TIMEOUT" envDefault:"15ms"`
	FleetSize int           `env:"ALLOT_FLEET_SIZE" envDefault:"10"`

	HealthNeedsRedis  bool `env:"REDIS_HEALTH_CHECK_ACTIVE_CONNECTION"`
	HealthNeedsDomain bool `env:"HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"`

	Stats   stats.Settings
	Tracing Tracing `envPrefix:"TRACING_"`

	// Unused is the variables that are set and have no effect, which the process must log.
	Unused []Unused
}

// The values of CONFIG_TYPE.
const (
	FromFiles = "FILE"
	FromXDS   = "GRPC_XDS_SOTW"
)

// GRPC is the port that Envoy calls.
type GRPC struct {
	Host   string `env:"HOST" envDefault:"0.0.0.0"`
	Port   uint16 `env:"PORT" envDefault:"8081"`
	Socket string `env:"UDS"` // in place of the host and port

	MaxConnectionAge      time.Duration `env:"MAX_CONNECTION_AGE" envDefault:"24h"`
	MaxConnectionAgeGrace time.Duration `env:"MAX_CONNECTION_AGE_GRACE" envDefault:"1h"`

	UseTLS    bool   `env:"SERVER_USE_TLS"`
	Cert      string `env:"SERVER_TLS_CERT"`
	Key       string `env:"SERVER_TLS_KEY"`
	ClientCA  string `env:"CLIENT_TLS_CACERT"`
	ClientSAN string `env:"CLIENT_TLS_SAN"`
}

// Files is the directory of the configuration.
type Files struct {
	Root           string `env:"ROOT" envDefault:"/srv/runtime_data/current"`
	Subdirectory   string `env:"SUBDIRECTORY"`
	AppDirectory   string `env:"APPDIRECTORY" envDefault:"config"`
	IgnoreDotFiles bool   `env:"IGNOREDOTFILES"`
	WatchRoot      bool   `env:"WATCH_ROOT" envDefault:"true"`
}

// XDS is the server that sends the configuration.
type XDS struct {
	Server       string            `env:"CONFIG_GRPC_XDS_SERVER_URL" envDefault:"localhost:18000"`
	NodeID       string            `env:"CONFIG_GRPC_XDS_NODE_ID" envDefault:"default"`
	NodeMetadata string            `env:"CONFIG_GRPC_XDS_NODE_METADATA"`
	Headers      map[string]string `env:"CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS"`

	UseTLS    bool   `env:"CONFIG_GRPC_XDS_SERVER_USE_TLS"`
	Cert      string `env:"CONFIG_GRPC_XDS_CLIENT_TLS_CERT"`
	Key       string `env:"CONFIG_GRPC_XDS_CLIENT_TLS_KEY"`
	ServerCA  string `env:"CONFIG_GRPC_XDS_SERVER_TLS_CACERT"`
	ServerSAN string `env:"CONFIG_GRPC_XDS_SERVER_TLS_SAN"`

	MaxMessageBytes int           `env:"XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES"`
	RetryInterval   time.Duration `env:"CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL" envDefault:"3s"`
	BackoffInitial  time.Duration `env:"XDS_CLIENT_BACKOFF_INITIAL_INTERVAL" envDefault:"10s"`
	BackoffMax      time.Duration `env:"XDS_CLIENT_BACKOFF_MAX_INTERVAL" envDefault:"60s"`
	BackoffFactor   float64       `env:"XDS_CLIENT_BACKOFF_RANDOM_FACTOR" envDefault:"0.5"`
	BackoffJitter   bool          `env:"XDS_CLIENT_BACKOFF_JITTER" envDefault:"true"`
}

// Answers is the variables that change what Envoy is told.
type Answers struct {
	ShadowMode      bool    `env:"SHADOW_MODE"`
	QuotaMode       bool    `env:"QUOTA_MODE"`
	SpareWhenDenied bool    `env:"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"`
	CalendarMonth   bool    `env:"USE_CALENDAR_MONTH_RATE_LIMIT"`
	NearLimitRatio  float32 `env:"NEAR_LIMIT_RATIO" envDefault:"0.8"`
	DynamicMetadata bool    `env:"RESPONSE_DYNAMIC_METADATA"`

	Headers         bool   `env:"LIMIT_RESPONSE_HEADERS_ENABLED"`
	LimitHeader     string `env:"LIMIT_LIMIT_HEADER" envDefault:"RateLimit-Limit"`
	RemainingHeader string `env:"LIMIT_REMAINING_HEADER" envDefault:"RateLimit-Remaining"`
	ResetHeader     string `env:"LIMIT_RESET_HEADER" envDefault:"RateLimit-Reset"`

	// These are read only to be refused.
	PerUnitHeaders bool `env:"LIMIT_PER_UNIT_HEADERS_ENABLED"`
	RequestHeaders bool `env:"LIMIT_REQUEST_HEADERS_ENABLED"`
}

// RedisTLS is the files for TLS to Redis.
type RedisTLS struct {
	Cert        string `env:"CLIENT_CERT"`
	Key         string `env:"CLIENT_KEY"`
	ServerCA    string `env:"CACERT"`
	AnyHostname bool   `env:"SKIP_HOSTNAME_VERIFICATION"`
}

// Tracing is OTLP tracing. The exporter reads the OTEL_* variables itself.
type Tracing struct {
	Enabled      bool    `env:"ENABLED"`
	Service      string  `env:"SERVICE_NAME" envDefault:"RateLimit"`
	Namespace    string  `env:"SERVICE_NAMESPACE"`
	Instance     string  `env:"SERVICE_INSTANCE_ID"`
	Protocol     string  `env:"EXPORTER_PROTOCOL" envDefault:"http"`
	SamplingRate float64 `env:"SAMPLING_RATE" envDefault:"1"`
}
