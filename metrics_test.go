package allot_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/remote"
)

// collect returns each series by its name and the values of its attributes.
func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var all metricdata.ResourceMetrics
	expect.NoError(t, reader.Collect(ctx, &all))
	series := map[string]float64{}
	add := func(name string, attributes attribute.Set, value float64) {
		for _, a := range attributes.ToSlice() {
			if a.Key != "allot.fleet" {
				name += " " + a.Value.AsString()
			}
		}
		series[name] = value
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				add(m.Name, data.DataPoints[0].Attributes, float64(data.DataPoints[0].Count))
			}
		}
	}
	return series
}

func TestTokensAreCounted(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r, none := n.MustRule("r", allot.TokenBucket(1000, time.Hour)), n.MustRule("none", allot.FixedWindow(1, time.Hour))
		take(t, r, "k", 5)
		expect.NoError(t, r.Refund(ctx, "k", 2))
		for _, actual := range []int64{30, 4} {
			v, _, err := n.Reserve(ctx, allot.Check{Rule: r, N: 10})
			expect.NoError(t, err)
			expect.NoError(t, v.Settle(ctx, r, actual))
		}
		for range 2 { // the second is denied
			_, err := n.AllowAll(ctx, allot.Check{Rule: r, N: 100}, allot.Check{Rule: none})
			expect.NoError(t, err)
		}
		s := n.Stats().Rules[0]
		expect.Equal(t, "in use", s.Tokens-s.Refunded, 1000-left(t, r, "")+3)
		expect.Between(t, "refunded", s.Refunded, 8, 108)
	})
}

func TestEveryDecisionIsCountedOnce(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		for i, opts := range [][]allot.RuleOption{nil, {allot.NoLease()}, {allot.Shards(2)}} {
			r := node.MustRule(strings.Repeat("r", i+1), allot.TokenBucket(200, long), opts...)
			want := map[allot.DecisionCount]int64{}
			note := func(d allot.Decision) { want[allot.DecisionCount{Source: d.Source, Reason: d.Reason}]++ }
			for range 300 {
				note(take(t, r, "k", 1))
				note(allowAll(t, node, allot.Check{Rule: r, Key: "k"}))
			}
			note(take(t, r, "k", 201))
			expect.NoError(t, r.Block(ctx, "k", time.Hour))
			for range 50 {
				note(take(t, r, "k", 1))
			}
			stats := node.Stats().Rules[i]
			expect.Equal(t, "allowed and denied", stats.Allowed+stats.Denied, 651)
			for _, got := range stats.Decisions {
				expect.Equal(t, got.Source.String()+" "+got.Reason.String(), got.Count, want[allot.DecisionCount{Source: got.Source, Reason: got.Reason}])
			}
		}
	})
}

func TestMetrics(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		reader := sdkmetric.NewManualReader()
		b.Node()
		node := b.Fleet(1, allot.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))[0]
		r := node.MustRule("api", allot.TokenBucket(60_000, time.Minute))
		var tr testbed.Traffic
		tr.Offer(t, r, 1, 1000, time.Second)
		expect.Equal(t, "allocations", testing.AllocsPerRun(9, func() { _, _ = r.Allow(ctx, "k") }), 0)
		hot := collect(t, reader)
		expect.Equal(t, "allowed from memory", hot["allot.decisions none allowed api memory"], float64(tr.Sources[allot.FromMemory]+10))
		expect.Equal(t, "limit per second", hot["allot.rule.limit api"]/hot["allot.rule.period api"], 1000)
		expect.Between(t, "peak", hot["allot.rule.peak api"], 600, 1100)
		expect.Equal(t, "hot keys", hot["allot.keys hot"], 1)
		expect.Equal(t, "fleet size", hot["allot.fleet.size"], 2)
		expect.Equal(t, "calls", hot["allot.redis.calls"], float64(node.Calls()))
		expect.Equal(t, "round trips", hot["allot.redis.duration"], float64(node.Trips()))

		time.Sleep(5 * time.Second)
		idle := collect(t, reader)
		expect.Between(t, "tokens leased and not returned", idle["allot.lease.tokens api leased"]-idle["allot.lease.tokens api returned"],
			float64(tr.Offered-10), float64(tr.Offered-10))
		heat(t, r)
		node.Refuse()
		time.Sleep(5 * time.Second)
		take(t, r, "secret-key", 1)
		away := collect(t, reader)
		expect.Equal(t, "servers away", away["allot.redis.away"], 1)
		expect.Equal(t, "fallbacks", away["allot.decisions none allowed api fallback"], 1)
		expect.Equal(t, "errors and waste", away["allot.redis.errors"] > 0 && away["allot.lease.tokens api wasted"] > 0, true)
		for name := range away {
			expect.Equal(t, name+" names a key", strings.Contains(name, "secret"), false)
		}
		expect.NoError(t, node.Close())
		expect.Equal(t, "fleet size after Close", collect(t, reader)["allot.fleet.size"], 0)
	})
}

func TestOnlyAWaitHasASpan(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		spans := tracetest.NewSpanRecorder()
		traced, parent := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("").Start(context.Background(), "request")
		defer parent.End()
		r := b.Node().MustRule("api", allot.TokenBucket(1000, time.Second))
		heat(t, r)
		for key, want := range map[string]int{"k": 0, "cold": 1} {
			spans.Reset()
			_, err := r.Allow(traced, key)
			expect.NoError(t, err)
			expect.Equal(t, "spans for "+key, len(spans.Ended()), want)
			for _, span := range spans.Ended() {
				expect.Equal(t, "parent", span.Parent().SpanID(), parent.SpanContext().SpanID())
				expect.Equal(t, "rule", span.Attributes()[1].Value.AsString(), "api")
			}
		}
	})
}

func TestNodesPublishSummaries(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		nodes, store := b.Fleet(2), remote.NewStore(b.Client(), remote.NewSpace("allot"))
		r := nodes[0].MustRule("api", allot.TokenBucket(100, time.Second))
		nodes[1].Close()
		new(testbed.Traffic).Offer(t, r, 1, 500, 2*time.Second)

		summaries, err := store.Summaries(ctx)
		expect.NoError(t, err)
		expect.Equal(t, "nodes", len(summaries), 1)
		for _, text := range summaries {
			var node summary.Node
			expect.NoError(t, json.Unmarshal(text, &node))
			expect.Between(t, "denied per second", node.Rules[0].Denied, 100, 700)
			expect.Equal(t, "the hottest key", node.Keys[0].Key, "k")
		}
		limit, err := store.Limit(ctx, "api")
		expect.NoError(t, err)
		expect.Equal(t, "limit", string(limit), `{"kind":"TokenBucket","n":100,"per_us":1000000,"burst":100}`)
	})
}
