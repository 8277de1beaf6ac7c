package service_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestAnswers(t *testing.T) {
	spare := service.Options{SpareWhenDenied: true}
	ab := rules{limited("a", 10), limited("b", 3)}
	for name, tc := range map[string]struct {
		options service.Options
		rules   rules
		lines   []string
	}{
		"each value has a count": {rules: ab, lines: []string{"a=1 -> ok 9", "a=1*9 -> ok 0", "a=1 -> deny over", "a=2 c=1 -> ok 9 -"}},
		"a denied hit counts":    {rules: ab, lines: []string{"a=1*4 -> ok 6", "a=1*7 -> deny over", "a=1 -> deny over", "a=2*11 -> deny over", "a=2 -> deny over"}},
		"on every descriptor":    {rules: ab, lines: []string{"a=1 b=1*4 -> deny 9 over", "a=1 b=1 -> deny 8 over"}},
		"one twice":              {rules: ab, lines: []string{"b=1*2 a=1 b=1 b=1 -> deny 1 9 0 over"}},
		"zero hits only look": {rules: ab, lines: []string{
			"a=1*0 -> ok 10", "a=1*10 -> ok 0", "a=1*0 -> ok 0", "a=1 -> deny over", "a=1*0 -> deny over",
		}},
		"a limit of zero": {rules: rules{limited("a", 0)}, lines: []string{"a=1*0 -> ok 0", "a=1 -> deny over", "a=1*0 -> deny over"}},
		"the most hits":   {rules: rules{limited("a", 1<<32-1)}, lines: []string{"a=1 -> ok 4294967294", "a=1*18446744073709551615 -> deny over", "a=1 -> deny over"}},
		"an override shares the count": {rules: rules{limited("b", 3, shadow)}, lines: []string{
			"b=1*3 -> ok 0", "b=1@2 -> deny over", "b=1*2 -> ok 0", "b=1*3 -> ok 0", "b=1@20 -> ok 10", "c=1@5 -> ok 4",
		}},
		"negative hits": {rules: ab, lines: []string{
			"a=1*12 -> deny over", "a=1*5 -> deny over", "a=1*-4 -> ok 0", "a=1*0 -> deny over", "a=1*-5 -> ok 2", "a=1*-50 -> ok 10", "a=1*10 -> ok 0",
		}},
		"unlimited": {rules: rules{limited("a", 0, unlimited)}, lines: []string{"a=1*99 -> ok 4294967295"}},
		"replaces": {rules: rules{limited("a", 1, named("base")), limited("b", 3, named("", "base"))}, lines: []string{
			"a=1 b=1 -> ok - 2", "a=1 -> ok 0", "b=1 a=1 -> ok 1 -",
		}},
		"shadow mode":        {rules: rules{limited("a", 1, shadow)}, lines: []string{"a=1 -> ok 0", "a=1 -> ok 0"}},
		"global shadow mode": {options: service.Options{ShadowMode: true}, rules: ab, lines: []string{"b=1*4 -> ok over"}},
		"quotas deny together": {rules: rules{limited("a", 1, quota), limited("b", 2, quota), limited("c", 9)}, lines: []string{
			"a=1 b=1 -> ok 0 1", "a=1 b=1 -> ok over 0", "a=1 b=1 c=1 -> deny over over 8",
		}},
		"global quota mode": {options: service.Options{QuotaMode: true}, rules: ab, lines: []string{"a=1 b=1*4 -> ok 9 over", "b=1 -> deny over"}},
		"spared when denied": {options: spare, rules: ab, lines: []string{
			"a=1 b=1*2 -> ok 9 1", "a=1 b=1*2 -> deny 9 over", "a=1 b=1 -> deny 9 over", "a=1*10 b=1 -> deny over over", "a=1 -> deny over",
		}},
		"spared by a look": {options: spare, rules: ab, lines: []string{
			"b=1*0 a=1 -> ok 3 9", "b=1*4 -> deny over", "b=1*0 a=1 -> deny over 9", "b=1*0 a=1*10 -> deny over over", "a=1 -> deny over",
		}},
		"not spared by shadow mode": {options: spare, rules: rules{limited("a", 2), limited("b", 0, shadow)}, lines: []string{
			"a=1 b=1 -> ok 1 0", "a=1 b=1 -> ok 0 0", "a=1 b=1 -> deny over 0",
		}},
		"entries are not joined": {rules: rules{limited("x=y_z", 1), limited("x_y=z", 5), limited("k", 1), limited("k|j", 7)}, lines: []string{
			"x=y_z -> ok 0", "x_y=z -> ok 4", `k=v -> ok 0`, `k=v\ -> ok 0`, "k|j=v -> ok 6",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
				newReplica(t, b, tc.options, tc.rules).play(tc.lines...)
			})
		})
	}
}

func TestWindowsStartAtMultiplesOfTheirUnit(t *testing.T) {
	const day = 86400
	for unit, seconds := range map[string]int64{"second": 1, "Minute": 60, "HOUR": 3600, "day": day, "week": 7 * day, "month": 30 * day, "year": 365 * day} {
		testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
			r := newReplica(t, b, service.Options{}, rules{limited("a", 2, per(unit))})
			time.Sleep(1300 * time.Millisecond)
			rest := seconds - time.Now().Unix()%seconds
			for _, text := range []string{"a=1*0", "a=1", "a=1*5"} {
				s := r.send(text).GetStatuses()[0]
				expect.Equal(t, unit+": seconds until the reset", s.GetDurationUntilReset().GetSeconds(), rest)
				expect.Equal(t, "unit", s.GetCurrentLimit().GetUnit().String(), strings.ToUpper(unit))
			}
			if seconds <= 3600 {
				time.Sleep(time.Duration(rest)*time.Second - 301*time.Millisecond)
				r.play("a=1 -> deny over")
				time.Sleep(time.Millisecond)
				r.play("a=1 -> ok 1")
			}
		})
	}
}

func TestCountsOutlastAReload(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := newReplica(t, b, service.Options{}, rules{limited("a", 2)})
		r.play("a=1*3 -> deny over", "a=1*2 -> deny over")
		r.load(rules{limited("a", 10)})
		r.play("a=1 -> ok 4")
		r.load(rules{limited("a", 10, per("week"))})
		r.play("a=1 -> ok 9")
	})
}

func TestBadRequests(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		r := newReplica(t, b, service.Options{}, rules{limited("a", 2)})
		noDomain, noUnit := request("a=1"), request("a=1 a=1@5")
		noDomain.Domain, noUnit.Descriptors[1].Limit.Unit = "", 0
		for want, tc := range map[string]struct {
			request *rls.RateLimitRequest
			code    codes.Code
		}{
			"no domain":                           {noDomain, codes.Unknown},
			"no descriptors":                      {request(""), codes.Unknown},
			"descriptor 2: its limit has no unit": {noUnit, codes.InvalidArgument},
			"1001 descriptors":                    {request(strings.Repeat("a=1 ", 1001)), codes.InvalidArgument},
			"257 limits":                          {request(strings.Repeat("a=1 ", 257)), codes.InvalidArgument},
			"257 entries":                         {request(strings.Repeat("a=1,", 256) + "a=1"), codes.InvalidArgument},
		} {
			_, err := r.ShouldRateLimit(t.Context(), tc.request)
			expect.Equal(t, want, status.Code(err), tc.code)
			expect.Equal(t, fmt.Sprintf("%q in %v", want, err), strings.Contains(fmt.Sprint(err), want), true)
		}
		expect.Equal(t, "errors", r.stats.ServiceErrors.Load(), 6)
		r.play("a=1 -> ok 1")

		elsewhere := request("a=1@1")
		elsewhere.Domain = "unknown"
		response, err := r.ShouldRateLimit(t.Context(), elsewhere)
		expect.NoError(t, err)
		expect.Equal(t, "in an unknown domain", summary(response), "ok -")
		_, err = service.New(nil, r.stats, service.Options{}).ShouldRateLimit(t.Context(), elsewhere)
		expect.Equal(t, "without a configuration", status.Code(err), codes.Unknown)
	})
}

func TestHeadersDescribeTheTightestLimit(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		hourly := per("hour")
		r := newReplica(t, b, service.Options{Headers: &service.HeaderNames{Limit: "L", Remaining: "R", Reset: "T"}},
			rules{limited("a", 10, hourly), limited("b", 3, hourly), limited("c", 0, hourly), limited("u", 0, unlimited)})
		for _, tc := range [][2]string{{"u=1 z=1", ""}, {"a=1 b=1", "L=3 R=2 T=3600 "}, {"a=1*9 b=1*2", "L=10 R=0 T=3600 "}, {"c=1 b=1 a=2", "L=3 R=0 T=3600 "}} {
			got := ""
			for _, h := range r.send(tc[0]).GetResponseHeadersToAdd() {
				got += h.GetKey() + "=" + h.GetValue() + " "
			}
			expect.Equal(t, "headers for "+tc[0], got, tc[1])
		}
	})
}

func TestMetadataIsThatOfTheRulesPassed(t *testing.T) {
	parse := func(text string) *structpb.Struct {
		s := new(structpb.Struct)
		expect.NoError(t, protojson.Unmarshal([]byte(text), s))
		return s
	}
	with := func(text string) func(*config.Descriptor) {
		return func(d *config.Descriptor) { d.Metadata, d.DetailedMetric = parse(text), true }
	}
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		r := newReplica(t, b, service.Options{DynamicMetadata: true},
			rules{limited("a", 9, with(`{"x":1,"in":{"p":1}}`)), limited("b", 9, with(`{"x":2,"in":{"q":2}}`)), limited("c", 0, with(`{"y":3}`))})
		for _, tc := range [][2]string{
			{"a=1 b=2*3 c=1", `{"domain":"d","metadata":{"x":1,"in":{"p":1,"q":2}},"descriptors":[{"entries":["a=1"]},{"entries":["b=2"],"hitsAddend":3},{"entries":["c=1"]}]}`},
			{"a=1", `{"domain":"d","metadata":{"x":1,"in":{"p":1}},"descriptors":[{"entries":["a=1"]}]}`},
		} {
			if got := r.send(tc[0]).GetDynamicMetadata(); !proto.Equal(got, parse(tc[1])) {
				t.Errorf("the metadata for %s is %v, want %s", tc[0], got, tc[1])
			}
		}
	})
}

func TestMetricsCountHits(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		r := newReplica(t, b, service.Options{NearLimitRatio: 0.8}, rules{limited("a", 20, shadow)})
		counts := r.stats.Rule("d.a", "")
		for _, tc := range [][2]string{ // total, within, near, over, in shadow, negative
			{"a=1*16", "16 16 0 0 0 0"}, {"a=1", "17 17 1 0 0 0"}, {"a=1*5", "22 17 4 2 2 0"}, {"a=1*3", "25 17 4 5 5 0"},
			{"a=1*0", "25 17 4 5 5 0"}, {"a=2*21", "46 17 8 6 6 0"}, {"a=2*-7", "46 17 8 6 6 7"},
		} {
			r.send(tc[0])
			got := fmt.Sprint(counts.TotalHits.Load(), counts.WithinLimit.Load(), counts.NearLimit.Load(),
				counts.OverLimit.Load(), counts.ShadowMode.Load(), counts.TotalNegativeHits.Load())
			expect.Equal(t, "counts after "+tc[0], got, tc[1])
		}
	})
}
