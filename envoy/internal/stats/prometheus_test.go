package stats

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
)

const (
	usePrometheus = "USE_PROMETHEUS=true"
	totalHits     = "ratelimit_service_rate_limit_total_hits"
	responseTime  = "ratelimit_service_response_time_seconds"
)

// mapperFile returns the variable that names a file with the text.
func mapperFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "mappings.yaml")
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return "PROMETHEUS_MAPPER_YAML=" + path
}

func TestPrometheusLabelsOfRules(t *testing.T) {
	x := export(t, usePrometheus)
	for path, hits := range map[string]uint64{
		"shop.one": 1, "shop.a.b_x:y|z": 2, "shop.a.b_x:y|z.c": 3, "shop.a.b_x:y|z.c.d": 4,
		"shop.host_a.example.com": 5, "shop.ip_10.1.2.3": 6, "shop.idle": 0,
	} {
		x.Rule(path, "").TotalHits.Add(hits)
	}
	expectLines(t, x.scrape(), totalHits,
		`{domain="shop",key1="one"} 1`,
		`{domain="shop",key1="a",key2="b_x_y_z"} 9`,
		`{domain="shop",key1="host_a",key2="example"} 5`,
		`{domain="shop",key1="ip_10_1_2_3"} 6`)
}

func TestPrometheusNames(t *testing.T) {
	x := export(t, usePrometheus, "LOCAL_CACHE_SIZE_IN_BYTES=1000")
	rule := x.Rule("d.a.b", "")
	rule.WithinLimit.Add(1)
	rule.NearLimit.Add(2)
	rule.OverLimit.Add(3)
	rule.OverLimitWithLocalCache.Add(4)
	rule.ShadowMode.Add(5)
	rule.TotalNegativeHits.Add(6)
	x.GlobalShadowMode.Add(7)
	x.ServiceErrors.Add(8)
	x.ConfigLoadSuccess.Add(9)
	x.ConfigLoadError.Add(10)
	x.DomainNotFound("no.such")
	const labels = `{domain="d",key1="a",key2="b"}`
	text := x.scrape()
	expectLines(t, text, "ratelimit_service_",
		"rate_limit_within_limit"+labels+" 1", "rate_limit_near_limit"+labels+" 2", "rate_limit_over_limit"+labels+" 3",
		"rate_limit_d_a_b_over_limit_with_local_cache 4", "rate_limit_shadow_mode"+labels+" 5",
		"rate_limit_total_negative_hits"+labels+" 6", "global_shadow_mode 7", `should_rate_limit_error{err_type="service_error"} 8`,
		"config_load_success 9", "config_load_error 10", "rate_limit_no_such_domain_not_found 1")
	expectLines(t, text, "# TYPE ratelimit_service_rate_limit_over_limit ", "counter")
	expectLines(t, text, "# TYPE ratelimit_go_numGoroutine ", "gauge")
	expectLines(t, text, "# TYPE go_goroutines ", "gauge")
}

func TestPrometheusNamesWithExtraTags(t *testing.T) {
	x := export(t, usePrometheus, "EXTRA_TAGS=team:(o'neil")
	x.Rule("d.a", "").TotalHits.Add(1)
	x.Rule("d.a.b", "").TotalHits.Add(2)
	expectLines(t, x.scrape(), "ratelimit_service_rate_limit_",
		"d_a_total_hits___team__o_neil 1", `total_hits{domain="d",key1="a",key2="b"} 2`)
}

func TestPrometheusResponseTimes(t *testing.T) {
	const method = `{grpc_method="ShouldRateLimit"`
	for variable, want := range map[string]struct{ first, second, sum string }{
		"PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS=false": {"2", "3", "1.011"},
		"PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS=true":  {"1", "1", "1011"},
	} {
		x := export(t, usePrometheus, variable)
		for _, took := range []time.Duration{0, 5 * time.Millisecond, 6 * time.Millisecond, time.Second} {
			x.ObserveCall(took)
		}
		text := x.scrape()
		expectLines(t, text, responseTime+"_bucket"+method+`,le="0.005"} `, want.first)
		expectLines(t, text, responseTime+"_bucket"+method+`,le="0.01"} `, want.second)
		expectLines(t, strings.ReplaceAll(text, "0000000000001\n", "\n"), responseTime+"_sum"+method+"} ", want.sum) // less the error of a float
		expectLines(t, text, responseTime+"_count"+method+"} ", "4")
		expectLines(t, text, "ratelimit_service_total_requests"+method+"} ", "4")
		expect.Equal(t, "buckets", strings.Count(text, responseTime+"_bucket"), 12)
	}
}

func TestValuesCannotBreakAScrape(t *testing.T) {
	x := export(t, usePrometheus, "LOCAL_CACHE_SIZE_IN_BYTES=1")
	values := []string{"\"} 1\nforged 1", `\`, "\xff", "\xfe", "\x00", "", ".", "..", "a.b.over_limit", "$1", "%s", "é"}
	for _, value := range values {
		x.Rule("d.k", "d.k_"+value).TotalHits.Add(1)
		x.Rule("d.k", "d.k_"+value).OverLimitWithLocalCache.Add(1)
		x.DomainNotFound(value)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(x.scrape()))
	expect.NoError(t, err)
	var hits float64
	for _, m := range families[totalHits].GetMetric() {
		hits += m.GetCounter().GetValue()
	}
	expect.Equal(t, "hits", hits, float64(len(values)))
	expect.Equal(t, "forged metrics", families["forged"] != nil || families["ratelimit_service_rate_limit_over_limit"] != nil, false)
	expect.Equal(t, "log", x.log.String(), "")
}

func TestASharedSeriesDoesNotFallAndGoesWithItsLastStat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := export(t, usePrometheus, "STATS_FLUSH_INTERVAL=1m")
		x.Rule("d.a.b.c", "d.a.b.c_1").TotalHits.Add(10)
		time.Sleep(maxIdle / 2)
		x.Rule("d.a.b.c", "d.a.b.c_2").TotalHits.Add(1)
		time.Sleep(maxIdle * 3 / 4)
		expectLines(t, get(x.Debug(), "/stats").Body.String(), rulePrefix, "d.a.b.c_2.total_hits: 1")
		expectLines(t, x.scrape(), totalHits, `{domain="d",key1="a",key2="b"} 11`)
		time.Sleep(maxIdle)
		expectLines(t, x.scrape(), totalHits)
	})
}

// The file has timer_type and a pattern without an end, as Envoy Gateway's does.
func TestAMapperFile(t *testing.T) {
	x := export(t, usePrometheus, mapperFile(t, `
mappings:
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: my_hits, timer_type: histogram, labels: {rule: "$1/$2"}, scale: 2}
  - {match: 'rate_limit\.(.*)\.over_limit', match_type: regex, name: my_denials, labels: {rule: "$1"}}
  - {match: "ratelimit_server.*.response_time", name: my_time, timer_type: histogram, buckets: [1, 20]}
  - {match: ".", match_type: regex, name: dropped, action: drop}
`))
	rule := x.Rule("d.a", "")
	rule.TotalHits.Add(3)
	rule.WithinLimit.Add(1)
	rule.OverLimit.Add(2)
	rule.OverLimitWithLocalCache.Add(2)
	x.ObserveCall(7 * time.Millisecond)
	text := x.scrape()
	expectLines(t, text, "my_", `hits{rule="d/a"} 6`, `denials{rule="d.a"} 2`,
		`time_bucket{le="1"} 0`, `time_bucket{le="20"} 1`, `time_bucket{le="+Inf"} 1`, "time_sum 7", "time_count 1")
	expectLines(t, text, "ratelimit")
	expectLines(t, text, "dropped")
}

func TestSummariesAndSeriesWithATTLForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := export(t, usePrometheus, mapperFile(t, `mappings: [{match: ratelimit.service.config_load_error, name: errors, ttl: 1m}]`))
		const summary = "ratelimit_server_ShouldRateLimit_response_time"
		x.ConfigLoadError.Add(5)
		for i := range 100 {
			x.ObserveCall(time.Duration(i+1) * time.Millisecond)
		}
		text := x.scrape()
		expectLines(t, text, summary, `{quantile="0.5"} 50`, `{quantile="0.9"} 90`, `{quantile="0.99"} 99`, "_sum 5050", "_count 100")
		expectLines(t, text, "errors ", "5")

		time.Sleep(11 * time.Minute)
		x.ObserveCall(time.Millisecond)
		text = x.scrape()
		expectLines(t, text, summary, `{quantile="0.5"} 1`, `{quantile="0.9"} 1`, `{quantile="0.99"} 1`, "_sum 5051", "_count 101")
		expectLines(t, text, "errors ")
	})
}

func TestAClashOfNamesLeavesTheRestOfAScrape(t *testing.T) {
	x := export(t, usePrometheus, mapperFile(t, `mappings: [{match: ratelimit.service.config_load_error, name: go_goroutines, labels: {aa: b}}]`))
	x.ConfigLoadError.Add(1)
	x.ConfigLoadSuccess.Add(1)
	for range 3 {
		expectLines(t, x.scrape(), "ratelimit_service_", "config_load_success 1")
	}
	expect.Equal(t, "warnings", strings.Count(x.log.String(), "a scrape is incomplete"), 1)
}

func TestAllotsOwnMetricsShareTheEndpoint(t *testing.T) {
	x := export(t, usePrometheus, "PROMETHEUS_PATH=/m")
	limiter, err := allot.NewLocal(allot.WithMeterProvider(x.MeterProvider()))
	expect.NoError(t, err)
	defer limiter.Close()
	expectLines(t, get(x.Prometheus(), "/m").Body.String(), "# TYPE allot_keys ", "gauge")
	expect.Equal(t, "another path", get(x.Prometheus(), "/metrics").Code, http.StatusNotFound)
}

func BenchmarkScrapeOfAFullRegistry(b *testing.B) {
	x := export(b, usePrometheus)
	for i := range maxDetails {
		path := "shop.user" + strconv.Itoa(i%2)
		rule := x.Rule(path, path+"_"+strconv.Itoa(i))
		rule.TotalHits.Add(1)
		rule.WithinLimit.Add(1)
	}
	x.scrape()
	b.ReportAllocs()
	for b.Loop() {
		x.scrape()
	}
}
