package service_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allot/allot"
	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/envoy/internal/counter"
	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/envoy/internal/stats"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

type rules = []config.Descriptor

// limited returns a descriptor for "key" or "key=value", with a limit of n a year.
func limited(entry string, n uint32, change ...func(*config.Descriptor)) config.Descriptor {
	key, value, _ := strings.Cut(entry, "=")
	d := config.Descriptor{Key: key, Value: value, RateLimit: &config.RateLimit{RequestsPerUnit: n, Unit: "year"}}
	for _, f := range change {
		f(&d)
	}
	return d
}

func shadow(d *config.Descriptor)    { d.ShadowMode = true }
func quota(d *config.Descriptor)     { d.QuotaMode = true }
func unlimited(d *config.Descriptor) { d.RateLimit = &config.RateLimit{Unlimited: true} }

func per(unit string) func(*config.Descriptor) {
	return func(d *config.Descriptor) { d.RateLimit.Unit = unit }
}

func named(name string, replaces ...string) func(*config.Descriptor) {
	return func(d *config.Descriptor) { d.RateLimit.Name, d.RateLimit.Replaces = name, replaces }
}

// replica is a service with rules for the domain "d".
type replica struct {
	*service.Service
	t     *testing.T
	node  *testbed.Node
	stats *stats.Registry
}

func newReplica(t *testing.T, b *testbed.Bed, o service.Options, descriptors rules) *replica {
	const timeout = 500 * time.Millisecond
	return replicaOn(t, b.Node(allot.WithTimeout(timeout)), timeout, o, descriptors)
}

func replicaOn(t *testing.T, node *testbed.Node, timeout time.Duration, o service.Options, descriptors rules) *replica {
	counters, err := counter.New(counter.Options{Limiter: node.Limiter, Timeout: timeout})
	expect.NoError(t, err)
	t.Cleanup(counters.Close)
	r := &replica{t: t, node: node, stats: stats.NewRegistry()}
	r.Service = service.New(counters, r.stats, o)
	r.load(descriptors)
	return r
}

// hurried returns a replica with the command's default timeout.
func hurried(t *testing.T, b *testbed.Bed, wire *testbed.Wire, o service.Options, descriptors rules) *replica {
	const timeout = 15 * time.Millisecond
	return replicaOn(t, b.NodeOn(wire, allot.WithTimeout(timeout)), timeout, o, descriptors)
}

func (r *replica) load(descriptors rules) {
	c, err := config.New([]config.File{{Domain: "d", Descriptors: descriptors}}, false)
	expect.NoError(r.t, err)
	r.SetConfig(c)
}

// request reads descriptors between spaces. Each is entries between commas, and then perhaps "*N" for
// its hits, "*-N" for negative ones, and "@N" for a limit of its own.
func request(text string) *rls.RateLimitRequest {
	request := &rls.RateLimitRequest{Domain: "d"}
	for word := range strings.FieldsSeq(text) {
		d := new(common.RateLimitDescriptor)
		word, limit, hasLimit := strings.Cut(word, "@")
		word, hits, hasHits := strings.Cut(word, "*")
		if n, _ := strconv.ParseUint(limit, 10, 32); hasLimit {
			d.Limit = &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(n), Unit: typev3.RateLimitUnit_YEAR}
		}
		hits, d.IsNegativeHits = strings.CutPrefix(hits, "-")
		if n, _ := strconv.ParseUint(hits, 10, 64); hasHits {
			d.HitsAddend = wrapperspb.UInt64(n)
		}
		for entry := range strings.SplitSeq(word, ",") {
			key, value, _ := strings.Cut(entry, "=")
			d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		request.Descriptors = append(request.Descriptors, d)
	}
	return request
}

func (r *replica) send(text string) *rls.RateLimitResponse {
	r.t.Helper()
	response, err := r.ShouldRateLimit(r.t.Context(), request(text))
	expect.NoError(r.t, err)
	return response
}

func (r *replica) allows(text string) bool {
	return r.send(text).GetOverallCode() == rls.RateLimitResponse_OK
}

// summary is "ok" or "deny", and for each status "over", what is left, or "-" if it has no limit.
func summary(response *rls.RateLimitResponse) string {
	words := []string{"deny"}
	if response.GetOverallCode() == rls.RateLimitResponse_OK {
		words[0] = "ok"
	}
	for _, s := range response.GetStatuses() {
		switch {
		case s.GetCode() == rls.RateLimitResponse_OVER_LIMIT:
			words = append(words, "over")
		case s.GetCurrentLimit() == nil && s.GetLimitRemaining() == 0:
			words = append(words, "-")
		default:
			words = append(words, fmt.Sprint(s.GetLimitRemaining()))
		}
	}
	return strings.Join(words, " ")
}

// play sends the requests of lines such as "a=1*3 b=2 -> ok 7 4", and expects their summaries.
func (r *replica) play(lines ...string) {
	r.t.Helper()
	for i, line := range lines {
		text, want, _ := strings.Cut(line, " -> ")
		expect.Equal(r.t, fmt.Sprintf("answer %d, to %s", i+1, text), summary(r.send(text)), want)
	}
}
