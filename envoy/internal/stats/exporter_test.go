package stats

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

func TestBadSettingsAreRefused(t *testing.T) {
	t.Setenv("DOG_STATSD_MOGRIFIER_BAD_PATTERN", "(")
	t.Setenv("DOG_STATSD_MOGRIFIER_BAD_NAME", "x")
	_, port, _ := strings.Cut(listenTCP(t, "127.0.0.1:0").Addr().String(), ":")
	for _, c := range []struct{ variables, want string }{
		{"USE_STATSD=true USE_PROMETHEUS=true", "only one of USE_STATSD (true unless it is set) and USE_PROMETHEUS"},
		{"USE_STATSD=true USE_DOG_STATSD=true", "only one of"},
		{"USE_DOG_STATSD=true USE_PROMETHEUS=true", "only one of"},
		{"STATS_FLUSH_INTERVAL=0s", "STATS_FLUSH_INTERVAL"},
		{"USE_STATSD=true STATSD_PROTOCOL=sctp", "STATSD_PROTOCOL"},
		{"USE_STATSD=true STATSD_PORT=70000", "STATSD_PORT"},
		{"USE_DOG_STATSD=true USE_DOG_STATSD_MOGRIFIERS=NONE", "DOG_STATSD_MOGRIFIER_NONE_PATTERN"},
		{"USE_DOG_STATSD=true USE_DOG_STATSD_MOGRIFIERS=BAD", "missing closing )"},
		{"USE_PROMETHEUS=true PROMETHEUS_PATH=metrics", "PROMETHEUS_PATH"},
		{"USE_PROMETHEUS=true PROMETHEUS_MAPPER_YAML=absent.yaml", "PROMETHEUS_MAPPER_YAML: open absent.yaml"},
		{"USE_PROMETHEUS=true " + mapperFile(t, "mappings: [{match: a.b}]"), "PROMETHEUS_MAPPER_YAML"},
	} {
		variables := strings.Fields("STATSD_HOST=127.0.0.1 STATSD_PORT=" + port + " " + c.variables)
		_, err := Export(NewRegistry(), settings(t, variables...), slog.New(slog.DiscardHandler))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.variables, err, c.want)
		}
	}
}

func TestDisableStatsOverridesEverySink(t *testing.T) {
	conn := listenUDP(t)
	x := exportTo(t, conn.LocalAddr(), "DISABLE_STATS=true", "USE_STATSD=true", "STATSD_PROTOCOL=udp", "USE_DOG_STATSD=true", usePrometheus)
	x.Rule("d.k", "").TotalHits.Add(1)
	expect.NoError(t, x.Close())
	expect.Equal(t, "handler", x.Prometheus(), nil)
	expect.Equal(t, "sent", readDatagrams(t, conn), "")
	expect.Equal(t, "log", x.log.String(), "")
}

func TestWithoutASinkStatsAreLoggedAndOnTheDebugPort(t *testing.T) {
	x := export(t)
	x.Rule("d.k", "").TotalHits.Add(2)
	expect.NoError(t, x.Close())
	expect.Equal(t, "lines in the log", strings.Count(x.log.String(), "name="+rulePrefix+"d.k.total_hits by=2\n"), 1)
	text := get(x.Debug(), "/stats").Body.String()
	expectLines(t, text, rulePrefix, "d.k.total_hits: 2")
	expect.Equal(t, "lines of memstats", strings.Count(text, "\nmemstats: {"), 1)
}
