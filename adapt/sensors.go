package adapt

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// sensors reads a node's signals and counts, once a tick however many rules ask.
type sensors struct {
	lim     *allot.Limiter
	readers map[string]func() float64
	latency latency

	mu     sync.Mutex
	at     time.Time
	rules  map[string]counts
	levels [stepEvery / tickEvery]map[string]float64 // the latest first
}

func newSensors(lim *allot.Limiter) *sensors {
	s := &sensors{lim: lim, rules: map[string]counts{}}
	box := newContainer("/")
	s.readers = map[string]func() float64{"memory": box.memory, "latency": s.latency.take}
	if _, ok := processTime(); ok {
		s.readers["cpu"] = box.cpu
	}
	return s
}

// refreshLocked begins a new tick, unless the last one began only just now.
func (s *sensors) refreshLocked() {
	if time.Since(s.at) < tickEvery*3/4 {
		return
	}
	copy(s.levels[1:], s.levels[:])
	s.at, s.levels[0] = time.Now(), map[string]float64{}
	for _, r := range s.lim.Stats().Rules {
		s.rules[r.Name] = counts{r.Allowed, r.Denied, max(r.Tokens-r.Refunded, s.rules[r.Name].Tokens)}
	}
}

// counts returns a rule's counts as of the current tick.
func (s *sensors) counts(rule string) counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refreshLocked()
	return s.rules[rule]
}

// report returns a rule's counts, and its signals over the last two ticks, which show the last
// step's work. A window admits unevenly within a second, so its signals are over all four.
func (s *sensors) report(rule *rules.Moving) report {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refreshLocked()
	ticks := s.levels[:2]
	if kind := rule.Limit.Kind(); kind == allot.KindFixedWindow || kind == allot.KindSlidingWindow {
		ticks = s.levels[:]
	}
	r := report{counts: s.rules[rule.Name], signals: map[string]float64{}}
	for _, name := range signalsOf(&rule.Adapt) {
		if _, read := ticks[0][name]; !read {
			ticks[0][name] = s.readers[name]()
		}
		var sum, count float64
		for _, tick := range ticks {
			if level, ok := tick[name]; ok && usable(level) {
				sum, count = sum+level, count+1
			}
		}
		if usable(ticks[0][name]) {
			r.signals[name] = sum / count
		}
	}
	return r
}

func usable(level float64) bool { return level >= 0 && level < 1e300 }

// latency is a histogram with eight buckets to each doubling, from a microsecond.
type latency struct{ counts [8 * 32]atomic.Int64 }

func (l *latency) observe(d time.Duration) {
	bucket := int(8 * math.Log2(max(float64(d)/1e3, 1)))
	l.counts[min(bucket, len(l.counts)-1)].Add(1)
}

// take returns the 95th percentile in seconds, or NaN without requests, and starts afresh.
func (l *latency) take() float64 {
	var counts [len(l.counts)]int64
	var total int64
	for i := range counts {
		counts[i] = l.counts[i].Swap(0)
		total += counts[i]
	}
	above := int64(0)
	for i := len(counts) - 1; i >= 0; i-- {
		if above += counts[i]; above > total/20 {
			return math.Exp2((float64(i)+0.5)/8) / 1e6
		}
	}
	return math.NaN()
}
