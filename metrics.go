package allot

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// scope names the library to OpenTelemetry.
const scope = "github.com/allot/allot"

const ruleKey = attribute.Key("allot.rule")

// metrics exports a limiter's Stats when a reader collects, so that a decision records
// nothing. docs/operations.md describes them.
type metrics struct {
	lim          *Limiter
	fleet        attribute.KeyValue
	registration metric.Registration

	decisions, cost, tokens, calls, errors metric.Int64ObservableCounter
	limit, size, away, evicting, keys      metric.Int64ObservableGauge
	rules                                  metric.Int64ObservableGauge
	period, peak                           metric.Float64ObservableGauge
	duration                               metric.Float64Histogram
	inFleet                                []metric.RecordOption
}

// export starts the metrics or, failing that, closes the limiter.
func (l *Limiter) export() error {
	meter := l.meterProvider.Meter(scope)
	m := &metrics{lim: l, fleet: attribute.String("allot.fleet", l.prefix)}
	m.inFleet = []metric.RecordOption{metric.WithAttributes(m.fleet)}
	var errs []error
	var all []metric.Observable
	keep := func(instrument metric.Observable, err error) {
		all, errs = append(all, instrument), append(errs, err)
	}
	counter := func(name, unit, about string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		keep(c, err)
		return c
	}
	gauge := func(name, unit, about string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
		keep(g, err)
		return g
	}
	fineGauge := func(name, unit, about string) metric.Float64ObservableGauge {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
		keep(g, err)
		return g
	}
	m.decisions = counter("allot.decisions", "{decision}", "Answers of a rule")
	m.cost = counter("allot.tokens", "{token}", "Tokens that a rule has charged or refunded")
	m.tokens = counter("allot.lease.tokens", "{token}", "Tokens that were leased, returned or wasted")
	m.calls = counter("allot.redis.calls", "{call}", "Script calls about keys")
	m.errors = counter("allot.redis.errors", "{call}", "Script calls that failed")
	m.limit = gauge("allot.rule.limit", "{token}", "The count of a rule's current limit")
	m.period = fineGauge("allot.rule.period", "s", "The period of a rule's current limit")
	m.peak = fineGauge("allot.rule.peak", "{request}/s", "Requests for a rule's hottest key")
	m.size = gauge("allot.fleet.size", "{node}", "Nodes in the fleet, as this one last knew")
	m.away = gauge("allot.redis.away", "{server}", "Redis servers whose keys follow their outage policies")
	m.evicting = gauge("allot.redis.evicting", "{server}", "Redis servers that may evict quotas and calendars")
	m.rules = gauge("allot.rules.info", "", "The version and source of the rules in force; always 1")
	m.keys = gauge("allot.keys", "{key}", "Keys that are tracked, hot or split")

	var err error
	m.duration, err = meter.Float64Histogram("allot.redis.duration", metric.WithUnit("s"), metric.WithDescription("Round trips to Redis"),
		metric.WithExplicitBucketBoundaries(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5))
	err = errors.Join(append(errs, err)...)
	if err == nil {
		m.registration, err = meter.RegisterCallback(m.observe, all...)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("allot: metrics: %w", err), l.Close())
	}
	l.metrics.Store(m)
	return nil
}

func (m *metrics) observe(_ context.Context, o metric.Observer) error {
	with := func(attributes ...attribute.KeyValue) metric.ObserveOption {
		return metric.WithAttributes(append(attributes, m.fleet)...)
	}
	s, peaks := m.lim.Stats(), map[string]float64{}
	for _, e := range m.lim.top.Entries(m.lim.clock.Now()) {
		peaks[e.Group.rule.name] = max(peaks[e.Group.rule.name], e.Offered)
	}
	for _, r := range s.Rules {
		rule := validText(ruleKey, r.Name)
		for _, d := range r.Decisions {
			result := "denied"
			if d.Reason == 0 {
				result = "allowed"
			}
			o.ObserveInt64(m.decisions, d.Count, with(rule, attribute.String("allot.result", result),
				attribute.String("allot.reason", d.Reason.String()), attribute.String("allot.source", d.Source.String())))
		}
		for state, n := range map[string]int64{"charged": r.Tokens, "refunded": r.Refunded} {
			if n > 0 {
				o.ObserveInt64(m.cost, n, with(rule, attribute.String("allot.token.state", state)))
			}
		}
		if r.Leased > 0 {
			for state, n := range map[string]int64{"leased": r.Leased, "returned": r.Returned, "wasted": r.Wasted} {
				o.ObserveInt64(m.tokens, n, with(rule, attribute.String("allot.token.state", state)))
			}
		}
		if n, per := r.Limit.Rate(); r.Limit.Kind() != KindUnlimited {
			o.ObserveInt64(m.limit, n, with(rule))
			if per > 0 {
				o.ObserveFloat64(m.period, per.Seconds(), with(rule))
			}
		}
		if peak := peaks[r.Name]; peak > 0 {
			o.ObserveFloat64(m.peak, peak, with(rule))
		}
	}
	if v := m.lim.recorder.version.Load(); v != nil {
		o.ObserveInt64(m.rules, 1, with(validText("allot.rules.version", v.name), validText("allot.rules.source", v.source)))
	}
	o.ObserveInt64(m.calls, s.RedisCalls, with())
	o.ObserveInt64(m.errors, s.RedisErrors, with())
	o.ObserveInt64(m.size, int64(s.FleetSize), with())
	o.ObserveInt64(m.away, int64(s.ServersAway), with())
	o.ObserveInt64(m.evicting, int64(s.ServersEvicting), with())
	for state, n := range map[string]int{"tracked": s.TrackedKeys, "hot": s.HotKeys, "split": s.SplitKeys} {
		o.ObserveInt64(m.keys, int64(n), with(attribute.String("allot.key.state", state)))
	}
	return nil
}

// validText returns an attribute in valid UTF-8, which exporters insist on.
func validText(key attribute.Key, text string) attribute.KeyValue {
	return key.String(strings.ToValidUTF8(text, "\uFFFD"))
}

func (l *Limiter) recordRoundTrip(took time.Duration) {
	if m := l.metrics.Load(); m != nil {
		m.duration.Record(context.Background(), took.Seconds(), m.inFleet...)
	}
}

// traceWait starts a span for a caller's wait on Redis, if the caller is being traced.
// It returns what ends the span.
func traceWait(ctx context.Context, rule string) func(error) {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return func(error) {}
	}
	_, span := parent.TracerProvider().Tracer(scope).Start(ctx, "allot.redis", trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(attribute.String("db.system.name", "redis"), ruleKey.String(rule)))
	return func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}
