package adapt_test

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

var ctx = context.Background()

// member is a node with one tuned rule.
type member struct {
	*testbed.Node
	tuner   *adapt.Tuner
	rule    *allot.Rule
	changes atomic.Int64 // that it logged with a reason
}

func (m *member) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "reason=") {
		m.changes.Add(1)
	}
	return len(line), nil
}

func newMember(t *testing.T, b *testbed.Bed, opts ...adapt.Option) *member {
	m := &member{Node: b.Node()}
	var client redis.UniversalClient
	if b.Place != testbed.Local {
		client = b.ClientOn(m.Wire)
	}
	var err error
	m.tuner, err = adapt.New(m.Limiter, client, append(opts, adapt.WithLogger(slog.New(slog.NewTextHandler(m, nil))))...)
	expect.NoError(t, err)
	t.Cleanup(func() { m.tuner.Close() })
	return m
}

func join(t *testing.T, b *testbed.Bed, n int64, c adapt.Config, opts ...adapt.Option) *member {
	m := newMember(t, b, opts...)
	m.rule = m.MustRule("r", allot.TokenBucket(n, time.Second).WithBurst(n/10))
	expect.NoError(t, m.tuner.Tune(m.rule, c))
	return m
}

func (m *member) wantLimit(t *testing.T, when string, least, most int64) {
	t.Helper()
	if n, _ := m.rule.Limit().Rate(); n < least || n > most {
		t.Errorf("%s: the limit is %d, want %d to %d", when, n, least, most)
	}
}

// offer makes requests at an even rate, and tells each tenth of a second's admissions.
func (m *member) offer(rate int, span time.Duration, admitted func(int)) {
	for range span / (time.Second / 10) {
		n := 0
		for range rate / 10 {
			if d, _ := m.rule.Allow(ctx, ""); d.Allowed {
				n++
			}
			time.Sleep(time.Second / time.Duration(rate))
		}
		if admitted != nil {
			admitted(n)
		}
	}
}

// dial is a signal that a test turns.
type dial struct{ bits atomic.Uint64 }

func (d *dial) set(level float64) { d.bits.Store(math.Float64bits(level)) }

func (d *dial) as(name string) adapt.Option {
	return adapt.WithSignal(name, func() float64 { return math.Float64frombits(d.bits.Load()) })
}

var steps = adapt.Config{Floor: 100, Ceiling: 1000, Steps: []adapt.Step{{Signal: "cpu", Over: 0.6, Limit: 300}, {Signal: "cpu", Over: 0.8, Limit: 100}}}

func TestSteps(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var cpu dial
		m := join(t, b, 1000, steps, cpu.as("cpu"))
		for _, s := range []struct {
			cpu   float64
			after time.Duration
			want  int64
		}{{0.5, 2, 1000}, {0.7, 2, 300}, {0.9, 2, 100}, {0.1, 5, 100}, {math.NaN(), 7, 1000}} {
			cpu.set(s.cpu)
			time.Sleep(s.after * time.Second)
			m.wantLimit(t, "in turn", s.want, s.want)
		}
		if got := m.changes.Load(); got != 3 {
			t.Errorf("%d changes were logged, want 3", got)
		}
	})
}

func TestTheFleetAgreesAndOutlivesItsLeader(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		var busy, calm dial
		busy.set(0.95)
		calm.set(0.45)
		leader := join(t, b, 1000, steps, calm.as("cpu"))
		time.Sleep(time.Second / 2)
		other := join(t, b, 1000, steps, busy.as("cpu"))
		time.Sleep(2500 * time.Millisecond)
		leader.wantLimit(t, "at the mean", 300, 300)
		other.wantLimit(t, "at the mean", 300, 300)

		leader.Refuse()
		time.Sleep(6 * time.Second)
		leader.wantLimit(t, "cut off", 300, 300)
		other.wantLimit(t, "alone", 100, 100)
	})
}

func TestTheLimitSettlesUnderItsTarget(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var cpu dial
		m := join(t, b, 3000, adapt.Config{Floor: 10, Ceiling: 5000, Targets: map[string]float64{"cpu": 0.9}}, cpu.as("cpu"))
		for _, capacity := range []float64{500, 800} {
			var backlog, served float64
			serve := func(admitted int) {
				backlog += float64(admitted)
				done := min(backlog, capacity/10)
				backlog = min(backlog-done, capacity) // callers give up after a second
				served += done
				cpu.set(done / (capacity / 10))
			}
			m.offer(1500, 15*time.Second, serve)
			for range 5 {
				served = 0
				if m.offer(1500, 2*time.Second, serve); served/2 < 0.8*capacity || served/2 > 0.97*capacity {
					t.Errorf("it served %.0f a second, with a capacity of %.0f", served/2, capacity)
				}
			}
		}
		cpu.set(0.01)
		time.Sleep(time.Minute)
		m.wantLimit(t, "at rest", 5000, 5000)
	})
}

func TestACutCausesNoBlackout(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var cpu dial
		m := newMember(t, b, cpu.as("CPU"))
		m.rule = m.MustRule("r", allot.TokenBucket(1000, time.Second))
		expect.NoError(t, m.tuner.Tune(m.rule, adapt.Config{Floor: 100, Ceiling: 1000, Steps: []adapt.Step{{Signal: "Cpu", Over: 0.8, Limit: 100}}}))
		m.offer(2000, 2*time.Second, nil)
		cpu.set(0.9)
		m.offer(2000, 2*time.Second, nil)
		admitted := 0
		if m.offer(500, 5*time.Second, func(n int) { admitted += n }); admitted < 450 || admitted > 520 {
			t.Errorf("%d were admitted in 5 s at 100 a second", admitted)
		}
	})
}

func TestALimitRisesWhateverTheCost(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		m := join(t, b, 500, adapt.Config{Floor: 10, Ceiling: 5000, Targets: map[string]float64{"q": 1}}, new(dial).as("q"))
		for range 3000 {
			_, _ = m.rule.AllowN(ctx, "", 10)
			time.Sleep(5 * time.Millisecond)
		}
		m.wantLimit(t, "after 15 s", 900, 1100)
	})
}

func TestALimitSurvivesLossOfData(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		var q dial
		q.set(2)
		m := join(t, b, 3000, adapt.Config{Floor: 100, Ceiling: 3000, Targets: map[string]float64{"q": 1}}, q.as("q"))
		time.Sleep(15 * time.Second)
		b.Mini.FlushAll()
		time.Sleep(2 * time.Second)
		m.wantLimit(t, "afterwards", 100, 100)
		time.Sleep(2 * time.Second)
		if !b.Mini.Exists("allot:1:_:limits") {
			t.Error("the limits were not published again")
		}
	})
}

func TestLatencyAndTheFloor(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		m := join(t, b, 1000, adapt.Config{Floor: 50, Ceiling: 1000, Targets: map[string]float64{"latency": 0.1}})
		time.Sleep(time.Millisecond) // so that no reading splits a twenty
		for slowOfTwenty, want := range []int64{1000, 1000, 50} {
			for range 100 {
				for i := range 20 {
					m.tuner.ObserveLatency(map[bool]time.Duration{true: time.Second, false: time.Millisecond}[i < slowOfTwenty])
				}
				time.Sleep(time.Second / 10)
			}
			m.wantLimit(t, "in turn", want, want)
		}
	})
}

func TestWarmUp(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		c := adapt.Config{Floor: 1, Ceiling: 1000, WarmUp: &adapt.WarmUp{From: 0.2, Over: 20 * time.Second, Idle: time.Minute}}
		m := join(t, b, 1000, c)
		for range 2 {
			m.wantLimit(t, "cold", 200, 200)
			m.offer(10, 11*time.Second, nil)
			m.wantLimit(t, "halfway", 520, 640)
			m.offer(10, 12*time.Second, nil)
			time.Sleep(50 * time.Second)
			m.wantLimit(t, "warm", 1000, 1000)
			time.Sleep(20 * time.Second)
		}
		if b.Place == testbed.Mini {
			m.offer(10, 25*time.Second, nil)
			late := join(t, b, 1000, c)
			time.Sleep(time.Second)
			late.wantLimit(t, "on joining a warm fleet", 1000, 1000)
			m.tuner.Close()
			late.tuner.Close()
			time.Sleep(20 * time.Second)
			fresh := join(t, b, 1000, c)
			time.Sleep(2 * time.Second)
			fresh.wantLimit(t, "in a new fleet", 200, 200)
		}
	})
}

func TestRequestsBeforeTheFirstReportStartTheWarmUp(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		m := newMember(t, b)
		m.rule = m.MustRule("r", allot.TokenBucket(1000, time.Second))
		m.Refuse()
		expect.NoError(t, m.tuner.Tune(m.rule, adapt.Config{Floor: 1, Ceiling: 1000, WarmUp: &adapt.WarmUp{From: 0.2, Over: 20 * time.Second}}))
		m.offer(10, time.Second, nil)
		time.Sleep(5 * time.Second)
		m.Heal()
		time.Sleep(time.Minute)
		m.wantLimit(t, "a minute after the first requests", 1000, 1000)
	})
}

func TestForecastSurvivesItsNode(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		c := adapt.Config{Floor: 1, Ceiling: 2000, Forecast: &adapt.Forecast{Interval: 10 * time.Second}}
		m := join(t, b, 1000, c)
		m.offer(10, 30*time.Second, nil)
		m.wantLimit(t, "without history", 1000, 1000)
		m.pester(1300)
		m.wantLimit(t, "with history", 10, 30)
		if b.Place == testbed.Mini {
			m.tuner.Close()
			heir := join(t, b, 1000, c)
			heir.pester(30)
			heir.wantLimit(t, "on the next node", 10, 40)
		}
	})
}

// pester makes ten requests a second that are too large, and so cost miniredis nothing.
func (m *member) pester(seconds int) {
	for range 10 * seconds {
		_, _ = m.rule.AllowN(ctx, "", 1e9)
		time.Sleep(time.Second / 10)
	}
}

func TestFromARulesFile(t *testing.T) {
	const text = `rules:
  - name: api
    limit: 600/min
    adapt:
      floor: 60
      ceiling: 600
      targets: {latency: 200ms, memory: 99.9%}
      steps: [{signal: Queue, over: 10, limit: 120}]
      warm-up: {from: 50%, over: 1m, idle: 10m}
      forecast: {interval: 5m, guard: no}`
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var queue dial
		m := newMember(t, b, queue.as("queue"))
		parse := func(text string) *rules.Config {
			c, err := rules.Parse("f", []byte(text))
			expect.NoError(t, err)
			return c
		}
		if _, err := rules.New(b.Node().Limiter, parse(text)); err == nil {
			t.Error("a set without an adapter took the rule")
		}
		set, err := rules.New(m.Limiter, parse(text), rules.WithAdapter(m.tuner))
		expect.NoError(t, err)
		want := func(when string, n int64) {
			t.Helper()
			result, err := set.Allow(ctx, rules.Attributes{})
			expect.NoError(t, err)
			applied, _ := result.Rule.Limit().Rate()
			if inStats, _ := m.Stats().Rules[0].Limit.Rate(); applied != n || inStats != n {
				t.Errorf("%s: the limit is %d, and %d in Stats; want %d", when, applied, inStats, n)
			}
		}
		want("cold", 300)
		time.Sleep(2 * time.Minute)
		queue.set(11)
		time.Sleep(2 * time.Second)
		expect.NoError(t, set.Load(parse(text)))
		want("reloaded under a step", 120)
		if set.Load(parse(strings.Replace(text, "Queue", "quue", 1))) == nil {
			t.Error("an unknown signal was taken")
		}
		expect.NoError(t, set.Load(parse("rules: [{name: api, limit: 500/min}]")))
		time.Sleep(2 * time.Second)
		want("without adapt", 500)
	})
}

func TestBadSettings(t *testing.T) {
	for settings, cause := range map[string]string{
		"{floor: 1, ceiling: 50, targets: {cpu: 80%}}":              "floor <= limit <= ceiling",
		"{floor: 1, ceiling: 100}":                                  "it needs targets",
		"{floor: 1, ceiling: 100, targets: {cpu: 80}}":              "below 100%",
		"{floor: 1, ceiling: 100, targets: {cpu: NaN}}":             "above 0",
		"{floor: 1, ceiling: 100, targets: {latency: 200}}":         "must be a time",
		"{floor: 9, ceiling: 100, steps: [{over: 60%, limit: 5}]}":  "between the floor",
		"{floor: 1, ceiling: 100, warm-up: {over: 1m}}":             "a warm-up starts",
		"{floor: 1, ceiling: 100, forecast: {interval: 1s}}":        "from 10 s",
		"{floor: 1, ceiling: 100, forecast: {}}, by: ip":            `cannot go with "by"`,
		"{floor: 1, ceiling: 100, forecast: {}, celing: 5}, by: ip": `unknown field "celing"`,
	} {
		_, err := rules.Parse("f", []byte("rules: [{name: r, limit: 100/s, adapt: "+settings+"}]"))
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", settings, err, cause)
		}
	}
	c := adapt.Config{Floor: 1, Ceiling: 100, Targets: map[string]float64{"cpu": 0.8}}
	if c.Check(allot.FixedWindow(100, time.Minute)) == nil || c.Check(allot.FixedWindow(100, time.Second)) != nil {
		t.Error("targets must be refused for a long window only")
	}
}
