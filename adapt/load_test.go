package adapt

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// plant is a service on one core, whose speed wavers. Refusals take a tenth of it.
type plant struct {
	rule     rules.Moving
	random   *rand.Rand
	cost     int64   // of a request, in tokens
	capacity float64 // requests a second
	offered  float64

	state   state
	news    news
	backlog float64 // seconds of work
}

func newPlant(seed uint64, limit, cost int64) *plant {
	p := &plant{random: rand.New(rand.NewPCG(seed, 0)), cost: cost, capacity: 1000, offered: 3000}
	p.rule = rules.Moving{
		Limit: allot.TokenBucket(limit*cost, time.Second),
		Adapt: Config{Floor: cost, Ceiling: 100_000 * cost, Targets: map[string]float64{"cpu": 0.9}},
	}
	p.news.now = 1
	step(&p.rule, &p.state, &p.news)
	return p
}

// run returns each second's limit, as a part of the capacity, and the longest backlog.
func (p *plant) run(seconds int) (limits []float64, worst float64) {
	for range seconds {
		speed := p.capacity * (1 + 0.04*p.random.NormFloat64())
		limit := p.state.Rate / float64(p.cost)
		work := p.backlog + 0.1 + min(limit, p.offered)/speed
		p.backlog = min(max(work-1, 0), 2) // callers give up
		admitted := min(limit, p.offered, speed)
		p.news.now += 1e6
		p.news.Allowed += int64(admitted)
		p.news.Tokens += int64(admitted) * p.cost
		p.news.Denied += int64(max(p.offered-limit, 0))
		p.news.signals = map[string]float64{"cpu": min(work, 1) + min(p.backlog, 0.1)}
		step(&p.rule, &p.state, &p.news)
		limits, worst = append(limits, limit/p.capacity), max(worst, p.backlog)
	}
	return limits, worst
}

// The target is met at 80% of the capacity.
func (p *plant) wantSettled(t *testing.T, when string) {
	t.Helper()
	p.run(15)
	if limits, backlog := p.run(60); slices.Min(limits) < 0.7 || slices.Max(limits) > 0.9 || backlog > 0.2 {
		t.Fatalf("%s, at a cost of %d: a backlog of %.2f s under the limits %.2f", when, p.cost, backlog, limits)
	}
}

func TestTheLimitSettlesThroughNoise(t *testing.T) {
	for seed := range uint64(60) {
		p := newPlant(seed, []int64{10, 700, 1500, 5000, 100_000}[seed%5], []int64{1, 500}[seed%2])
		p.wantSettled(t, "from the start")
		p.capacity /= 2
		p.wantSettled(t, "at half the capacity")
		p.capacity *= 3
		p.wantSettled(t, "at more")

		p.offered = 100
		p.run(200)
		p.offered = 3 * p.capacity
		p.wantSettled(t, "after a lull")
	}
}

func TestOnePauseCostsLittle(t *testing.T) {
	p := newPlant(1, 800, 1)
	p.run(30)
	before, burst := p.state.Rate, p.state.burst(&p.rule)
	p.news.now, p.news.Tokens, p.news.Denied = p.news.now+1e6, p.news.Tokens+int64(0.3*before), p.news.Denied+1000
	p.news.Allowed = p.news.Tokens
	p.news.signals["cpu"], p.state.Gain = 1, leastGain
	if step(&p.rule, &p.state, &p.news); p.state.Rate < 0.95*before || p.state.burst(&p.rule) < 0.95*burst {
		t.Errorf("the limit fell from %.0f, with a burst of %.0f, to %v", before, burst, p.state.limit(&p.rule))
	}
}
