package settings_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/allot/allot"
	"github.com/allot/allot/envoy/internal/settings"
	"github.com/allot/allot/internal/testing/expect"
)

// parse reads NAME=value pairs, with spaces between them.
func parse(variables string) (*settings.Settings, error) {
	return settings.Parse(env.ToMap(strings.Fields(variables)))
}

func mustParse(t *testing.T, variables string) *settings.Settings {
	t.Helper()
	s, err := parse(variables)
	expect.NoError(t, err)
	return s
}

func TestDefaults(t *testing.T) {
	s := mustParse(t, "REDIS_PERSECOND=1 LOG_LEVEL=")
	expect.Equal(t, "ports", fmt.Sprint(s.Port, s.GRPC.Port, s.DebugPort), "8080 8081 6070")
	expect.Equal(t, "files", s.Files, settings.Files{Root: "/srv/runtime_data/current", AppDirectory: "config", WatchRoot: true})
	expect.Equal(t, "Redis", s.Redis.Network+" "+s.Redis.Addrs[0], "unix /var/run/nutcracker/ratelimit.sock")
	expect.Equal(t, "the second Redis", s.PerSecondRedis.Addrs[0], "/var/run/nutcracker/ratelimitpersecond.sock")
	expect.Equal(t, "timeout", s.Timeout, 15*time.Millisecond)
	expect.Equal(t, "level", slog.Level(s.Log.Level), slog.LevelWarn)
	expect.Equal(t, "prefix", s.Prefix(), "allot-envoy")
	expect.Equal(t, "unused", len(s.Unused), 0)
	expect.Equal(t, "an empty directory", mustParse(t, "RUNTIME_APPDIRECTORY=").Files.AppDirectory, "")
}

func TestWrongValuesAreNamedWithoutPasswords(t *testing.T) {
	const tcp = "REDIS_SOCKET_TYPE=tcp "
	for variables, want := range map[string]string{
		"BACKEND_TYPE=memcache":               "set REDIS_URL",
		"LIMIT_PER_UNIT_HEADERS_ENABLED=true": "LIMIT_PER_UNIT_HEADERS_ENABLED is not supported",
		"LIMIT_REQUEST_HEADERS_ENABLED=1":     "LIMIT_REQUEST_HEADERS_ENABLED is not supported",

		"REDIS_PERSECOND=true STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true": "needs one Redis",

		"SHADOW_MODE=yes PORT=70000":         "PORT: 70000 is out of range\nSHADOW_MODE: \"yes\" is neither true nor false",
		"PORT=tcp://10.0.0.1:80":             `PORT: "tcp://10.0.0.1:80" is not a valid number`,
		"ALLOT_TIMEOUT=15":                   "ALLOT_TIMEOUT: ",
		"ALLOT_TIMEOUT=0s":                   "ALLOT_TIMEOUT: 0s is not from 1ms",
		"ALLOT_FLEET_SIZE=0":                 "ALLOT_FLEET_SIZE",
		"NEAR_LIMIT_RATIO=NaN":               "NEAR_LIMIT_RATIO",
		"LOG_LEVEL=loud":                     `LOG_LEVEL: "loud"`,
		"CONFIG_TYPE=xds":                    "CONFIG_TYPE",
		"REDIS_PERSECOND_TYPE=ring":          `REDIS_PERSECOND_TYPE: "ring"`,
		"REDIS_POOL_SIZE=0":                  "REDIS_POOL_SIZE",
		"REDIS_SOCKET_TYPE=udp":              "REDIS_SOCKET_TYPE",
		"REDIS_URL=redis:6379":               "set REDIS_SOCKET_TYPE=tcp",
		"GRPC_SERVER_USE_TLS=true":           "needs GRPC_SERVER_TLS_CERT",
		"REDIS_TLS=1 REDIS_TLS_CLIENT_KEY=k": "must be set together",

		"GRPC_SERVER_USE_TLS=1 GRPC_CLIENT_TLS_SAN=envoy":    "needs GRPC_CLIENT_TLS_CACERT",
		"TRACING_ENABLED=1 TRACING_EXPORTER_PROTOCOL=udp":    "TRACING_EXPORTER_PROTOCOL",
		"CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=secret":   "HEADERS: it must be name:value",
		tcp + "REDIS_URL=a:1,b:2":                            "with REDIS_TYPE=single",
		tcp + "REDIS_URL=:secret@redis:6379":                 "must be host:port",
		tcp + "REDIS_URL=redis://:secret%@redis":             "must be host:port",
		tcp + "REDIS_URL=redis://u:1/secret@redis":           "database",
		tcp + "REDIS_URL=redis://u:1?secret@redis":           "query",
		"REDIS_TYPE=sentinel REDIS_URL=redis://:secret@a,b:": "the primary's name",
		"REDIS_TYPE=cluster REDIS_URL=redis://:secret@a/1":   "only database 0",
	} {
		_, err := parse(variables)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want an error with %q and no secret", variables, err, want)
		}
	}
}

func TestRedisURLs(t *testing.T) {
	for variables, want := range map[string]string{
		"REDIS_URL=/run/redis.sock REDIS_AUTH=pw":                        "unix [/run/redis.sock]  0 { pw} { } false",
		"REDIS_SOCKET_TYPE=tcp REDIS_URL=[::1]:7 REDIS_AUTH=me:p:w":      "tcp [[::1]:7]  0 {me p:w} { } false",
		"REDIS_SOCKET_TYPE=tcp REDIS_URL=redis://me:p@,w@host/3":         "tcp [host:6379]  3 {me p@,w} { } false",
		"REDIS_URL=rediss://host:1?username=me&password=pw&db=2":         "tcp [host:1]  2 {me pw} { } true",
		"REDIS_URL=redis://me:old@host REDIS_AUTH=new":                   "tcp [host:6379]  0 {me new} { } false",
		"REDIS_TYPE=CLUSTER REDIS_URL=a:1,redis://:pw@b:2":               "tcp [a:1 b:2]  0 { pw} { } false",
		"REDIS_TYPE=Sentinel REDIS_URL=m,a:1,redis://:s@b:2":             "tcp [a:1 b:2] m 0 { } { s} false",
		"REDIS_TYPE=sentinel REDIS_URL=m,a:1 REDIS_SENTINEL_AUTH=you:pw": "tcp [a:1] m 0 { } {you pw} false",
	} {
		r := mustParse(t, variables).Redis
		got := fmt.Sprintf("%s %v %s %d %v %v %t", r.Network, r.Addrs, r.Primary, r.DB, r.Auth, r.SentinelAuth, r.UseTLS)
		expect.Equal(t, variables, got, want)
	}
}

func TestVariablesWithoutEffectAreListed(t *testing.T) {
	for variables, want := range map[string]string{
		"TRACING_ENABLED=false LIMIT_REQUEST_HEADERS_ENABLED=false BACKEND_TYPE=redis REDIS_PERSECOND_TLS=false": "",

		"REDIS_PORT=tcp://10.0.0.1:6379 LOG_FORMAT=text":                 "",
		"REDIS_PIPELINE_WINDOW=150us REDIS_PERSECOND_PIPELINE_LIMIT=8":   "[REDIS_PERSECOND_PIPELINE_LIMIT REDIS_PIPELINE_WINDOW]",
		"LOCAL_CACHE_SIZE_IN_BYTES=1000 EXPIRATION_JITTER_MAX_SECONDS=0": "[EXPIRATION_JITTER_MAX_SECONDS][LOCAL_CACHE_SIZE_IN_BYTES]",
		"REDIS_POOL_ON_EMPTY_BEHAVIOR=WAIT REDIS_STARTUP_MAX_INTERVAL=1": "[REDIS_POOL_ON_EMPTY_BEHAVIOR][REDIS_STARTUP_MAX_INTERVAL]",
		"MEMCACHE_HOST_PORT=a:1 GRPC_SERVER_TLS_CA_CERT=ca":              "[MEMCACHE_HOST_PORT][GRPC_SERVER_TLS_CA_CERT]",
		"GRPC_CLIENT_TLS_CACERT=ca REDIS_TLS_CACERT=ca":                  "[GRPC_CLIENT_TLS_CACERT][REDIS_TLS_CACERT]",
		"REDIS_TLS=true REDIS_TLS_CACERT=ca":                             "",
		"REDIS_PERSECOND_URL=a:1 LOG_FORMAT=yaml":                        "[LOG_FORMAT][REDIS_PERSECOND_URL]",
		"CONFIG_TYPE=GRPC_XDS_SOTW RUNTIME_WATCH_ROOT=false":             "[RUNTIME_WATCH_ROOT]",
	} {
		got := ""
		for _, unused := range mustParse(t, variables).Unused {
			got += fmt.Sprint(unused.Names)
		}
		expect.Equal(t, variables, got, want)
	}
}

func TestAnyTextIsAPrefixOfItsOwn(t *testing.T) {
	long := strings.Repeat("é", 500)
	seen := map[string]bool{}
	for _, text := range []string{"", "team_", "team_{a}", "team_{b}", "a\nb", "\xff", long, long + "x", long[:80]} {
		s := &settings.Settings{CacheKeyPrefix: text}
		for _, prefix := range []string{s.Prefix(), s.PerSecondPrefix()} {
			limiter, err := allot.NewLocal(allot.WithPrefix(prefix))
			expect.NoError(t, err)
			expect.NoError(t, limiter.Close())
			expect.Equal(t, prefix+" is taken", seen[prefix], false)
			seen[prefix] = true
		}
	}
	expect.Equal(t, "a plain prefix is kept", seen["team_allot-envoy"], true)
}

func TestJSONLog(t *testing.T) {
	var out bytes.Buffer
	log := mustParse(t, "LOG_FORMAT=JSON LOG_LEVEL=Warning").Log.Logger(&out)
	log.Info("hidden")
	log.Warn("shown")
	var line map[string]string
	expect.NoError(t, json.Unmarshal(out.Bytes(), &line))
	expect.Equal(t, "line", line["level"]+" "+line["@message"], "warning shown")
	_, err := time.Parse(time.RFC3339Nano, line["@timestamp"])
	expect.NoError(t, err)
}
