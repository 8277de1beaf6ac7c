package beside

import (
	"cmp"
	"flag"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

var seed = flag.Uint64("seed", 1, "of the configurations and requests")

// leastLeased is the lowest limit under which allot leases a key, whose remainder is then an estimate.
const leastLeased = 32

func TestTheSameAnswers(t *testing.T) {
	theirs, ours := theirBinary(t), ourBinary(t)
	const spare = "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true"
	for i, tc := range []struct {
		requests int
		env      []string
	}{
		{10_000, nil},
		{2000, []string{"LIMIT_RESPONSE_HEADERS_ENABLED=true", "RESPONSE_DYNAMIC_METADATA=true"}},
		{2000, []string{"QUOTA_MODE=true", "LIMIT_RESPONSE_HEADERS_ENABLED=true", "NEAR_LIMIT_RATIO=0.5"}},
		{2000, []string{"SHADOW_MODE=true"}},
		{2000, []string{spare}},
	} {
		t.Run(cmp.Or(strings.Join(tc.env, ","), "defaults"), func(t *testing.T) {
			g := newGenerator(*seed*100+uint64(i), slices.Contains(tc.env, spare))
			env := append([]string{"ALLOT_TIMEOUT=200ms"}, tc.env...) // a stall of this machine is not an outage
			a, b := start(t, theirs, redistest.Start(t), g.files, env...), start(t, ours, redistest.Start(t), g.files, env...)
			c := comparison{t: t, theirs: a, ours: b, rules: load(t, g.files), leasable: map[string]bool{}}
			for sent := 0; sent < tc.requests && !t.Failed(); {
				r := g.request()
				if counters, ok := c.complete(g, r); ok {
					c.send(r, counters)
					sent++
				}
			}
			t.Logf("%d requests, of which %d denied; %d limits, of which %d over, and %d with an estimate of what is left that was off",
				tc.requests, c.denied, c.limits, c.over, c.estimates)
			expectSameLines(t, b.debug+"/rlconfig", a.debug+"/rlconfig", "")
			time.Sleep(2500 * time.Millisecond) // its metrics are flushed once a second
			expectSameLines(t, b.metrics, a.metrics, "ratelimit_service_rate_limit_total_hits")
			expectSameLines(t, b.metrics, a.metrics, "ratelimit_service_rate_limit_within_limit")
		})
	}
}

func load(t *testing.T, files []file) *config.Config {
	var parsed []config.File
	for _, f := range files {
		parsed = append(parsed, config.File{Domain: f.Domain, Descriptors: outline(f.Descriptors)})
	}
	c, err := config.New(parsed, false)
	expect.NoError(t, err)
	return c
}

// outline returns as much of some descriptors as tells a request's counter and its unit.
func outline(level []descriptor) (all []config.Descriptor) {
	for _, d := range level {
		one := config.Descriptor{Key: d.Key, Value: d.Value, ShareThreshold: d.ShareThreshold, Descriptors: outline(d.Descriptors)}
		if d.RateLimit != nil {
			one.RateLimit = &config.RateLimit{Unit: d.RateLimit.Unit, Unlimited: d.RateLimit.Unlimited}
		}
		all = append(all, one)
	}
	return all
}

// lines returns those of a page that start with a prefix and are not a count of zero, sorted.
func lines(t *testing.T, url, prefix string) []string {
	response, err := http.Get(url)
	expect.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	expect.NoError(t, err)
	all := slices.Sorted(strings.Lines(string(page)))
	all = slices.DeleteFunc(all, func(line string) bool { return !strings.HasPrefix(line, prefix) || strings.HasSuffix(line, "} 0\n") })
	expect.Between(t, "lines of "+url, len(all), 1, 1<<20)
	return all
}

func expectSameLines(t *testing.T, ours, theirs, prefix string) {
	got, want := lines(t, ours, prefix), lines(t, theirs, prefix)
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("we have %q where it has %q", got[i], want[i])
		}
	}
	expect.Equal(t, "lines of "+prefix, len(got), len(want))
}

type comparison struct {
	t                               *testing.T
	theirs, ours                    *process
	rules                           *config.Config
	leasable                        map[string]bool // the counters that have met a limit of leastLeased or more
	denied, limits, over, estimates int
}

// complete adds overrides to a request. It returns its counters, and whether the generator may send it.
func (c *comparison) complete(g *generator, r *rls.RateLimitRequest) (counters []string, ok bool) {
	domain, known := c.rules.Domain(r.GetDomain())
	match := func(d *common.RateLimitDescriptor) (m config.Match) {
		if known {
			m, _ = domain.Match(d) // an override has a unit
		}
		return m
	}
	for _, d := range r.GetDescriptors() {
		unit := "HOUR"
		if rule := match(d).Rule; rule != nil {
			unit = rule.Limit.GetUnit().String()
		}
		g.override(d, unit)
		counter := match(d).Counter
		if g.allDeny && counter != "" && slices.Contains(counters, counter) {
			return nil, false
		}
		counters = append(counters, counter)
	}
	return counters, true
}

// send gives a request to both, within one second of the clock, and compares their responses.
func (c *comparison) send(r *rls.RateLimitRequest, counters []string) {
	const margin = 250 * time.Millisecond // more than the timeout, within which a denied hit is not counted
	if rest := time.Second - time.Duration(time.Now().Nanosecond()); rest < margin {
		time.Sleep(rest + 5*time.Millisecond)
	}
	want, err := c.theirs.ShouldRateLimit(c.t.Context(), r)
	expect.NoError(c.t, err)
	got, err := c.ours.ShouldRateLimit(c.t.Context(), r)
	expect.NoError(c.t, err)
	if want.GetOverallCode() != rls.RateLimitResponse_OK {
		c.denied++
	}
	for i, s := range want.GetStatuses() {
		if s.GetCurrentLimit() != nil {
			c.limits++
		}
		if s.GetCode() != rls.RateLimitResponse_OK {
			c.over++
		}
		if s.GetCurrentLimit().GetRequestsPerUnit() >= leastLeased {
			c.leasable[counters[i]] = true
		}
		if our := got.GetStatuses()[i]; c.leasable[counters[i]] && our.GetLimitRemaining() != s.GetLimitRemaining() {
			c.estimates++
			our.LimitRemaining, got.ResponseHeadersToAdd = s.GetLimitRemaining(), want.GetResponseHeadersToAdd()
		}
	}
	dropSpacing(want, got)
	if !proto.Equal(got, want) {
		c.t.Errorf("to the request %v\n   we answer %v\nand it answers %v", r, got, want)
	}
}

// dropSpacing takes the spaces out of the limits in the metadata. Protobuf's text has them at random, for each binary.
func dropSpacing(responses ...*rls.RateLimitResponse) {
	for _, r := range responses {
		for _, d := range r.GetDynamicMetadata().GetFields()["descriptors"].GetListValue().GetValues() {
			if fields := d.GetStructValue().GetFields(); fields["limit"] != nil {
				fields["limit"] = structpb.NewStringValue(strings.ReplaceAll(fields["limit"].GetStringValue(), " ", ""))
			}
		}
	}
}
