package stats

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

func sumOf(counts map[string]uint64) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func TestDetailsPastTheBoundsGoUnderTheirPaths(t *testing.T) {
	r := NewRegistry()
	const hits = maxDetailsOfRule + 7
	for _, path := range []string{"d.a", "d.b", "d.c"} {
		for i := range hits {
			r.Rule(path, path+"_"+strconv.Itoa(i)).TotalHits.Add(1)
		}
	}
	r.Rule("d.a", "d.a_0").TotalHits.Add(1)
	totals := r.totals()
	expect.Equal(t, "names", len(totals), maxDetails+3)
	expect.Equal(t, "all hits", sumOf(totals), 3*hits+1)
	expect.Equal(t, "past the bound of one rule", totals[rulePrefix+"d.a.total_hits"], 7)
	expect.Equal(t, "past the bound of all", totals[rulePrefix+"d.c.total_hits"], hits)
	expect.Equal(t, "a detail that got in", totals[rulePrefix+"d.a_0.total_hits"], 2)
}

func TestLongNamesAreNotKept(t *testing.T) {
	r := NewRegistry()
	long := strings.Repeat("x", maxNameBytes+1)
	r.Rule("d.a", long).TotalHits.Add(1)
	r.DomainNotFound(long)
	totals := r.totals()
	expect.Equal(t, "under the path", totals[rulePrefix+"d.a.total_hits"], 1)
	expect.Equal(t, "under the one name", totals[rulePrefix+"_other.domain_not_found"], 1)
}

func TestUnknownDomainsAreBounded(t *testing.T) {
	r := NewRegistry()
	for i := range maxUnknownDomains + 5 {
		r.DomainNotFound(strconv.Itoa(i))
	}
	totals := r.totals()
	expect.Equal(t, "names", len(totals), maxUnknownDomains+1)
	expect.Equal(t, "the rest", totals[rulePrefix+"_other.domain_not_found"], 5)
}

func TestIdleNamesExpireUnlessConfigured(t *testing.T) {
	r, start := NewRegistry(), time.Now()
	r.Declare([]string{"d.kept", "d.by"})
	r.Rule("d.kept", "").TotalHits.Add(1)
	r.Rule("d.removed", "").TotalHits.Add(1)
	r.DomainNotFound("unknown")
	for i := range maxDetailsOfRule {
		r.Rule("d.by", "d.by_"+strconv.Itoa(i)).TotalHits.Add(1)
	}
	r.expire(start)
	r.Rule("d.by", "d.by_0").OverLimit.Add(1)
	r.expire(start.Add(maxIdle - 1))
	expect.Equal(t, "names before their time", len(r.totals()), maxDetailsOfRule+4)

	r.expire(start.Add(maxIdle))
	r.Rule("d.by", "d.by_new").TotalHits.Add(1)
	totals := r.totals()
	expect.Equal(t, "names", len(totals), 4)
	for _, name := range []string{"d.kept.total_hits", "d.by_0.total_hits", "d.by_0.over_limit", "d.by_new.total_hits"} {
		expect.Equal(t, name, totals[rulePrefix+name], 1)
	}
}

func TestAHitThatRacesWithExpiryCounts(t *testing.T) {
	r, start := NewRegistry(), time.Now()
	rule := r.Rule("d.a", "d.a_1")
	rule.TotalHits.Add(5)
	r.drain()
	r.expire(start)
	r.expire(start.Add(maxIdle))
	rule.TotalHits.Add(2)
	r.expire(start.Add(maxIdle + time.Second))
	expect.Equal(t, "gain", r.drain()[rulePrefix+"d.a_1.total_hits"], 2)
}

func TestDrainsAddUpToTheHits(t *testing.T) {
	const callers, hits = 4, 2 * maxDetailsOfRule
	r := NewRegistry()
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for i := range hits {
				r.Rule("d.a", "d.a_"+strconv.Itoa(i)).TotalHits.Add(1)
			}
		})
	}
	drained := sumOf(r.drain()) + sumOf(r.drain())
	calling.Wait()
	last := r.drain()
	expect.Equal(t, "hits", drained+sumOf(last), callers*hits)
	expect.Equal(t, "names", len(last), maxDetailsOfRule+1)
}

func TestKnownNamesAllocateNothing(t *testing.T) {
	r := NewRegistry()
	path, detail := strings.Clone("d.a"), strings.Clone("d.a_1")
	allocations := testing.AllocsPerRun(100, func() {
		r.Rule(path, "").TotalHits.Add(1)
		r.Rule(path, detail).TotalHits.Add(1)
		r.DomainNotFound(path)
		r.ObserveCall(time.Millisecond)
	})
	expect.Equal(t, "allocations", allocations, 0)
}

func TestSanitizePath(t *testing.T) {
	for path, want := range map[string]string{
		"d.host_a.example.com":  "d.host_a.example.com",
		"d.ip_10.1.2.3.b_1.2.3": "d.ip_10_1_2_3.b_1.2.3",
		"d.ip_::1":              "d.ip___1",
		"d.a_x:1|c\r\ny":        "d.a_x_1_c__y",
		"d.a_\xff\x00\u2028é ü": "d.a____é ü",
	} {
		expect.Equal(t, path, sanitizePath(path), want)
	}
}

func TestDurationsAreRoundedUpByOnePercentAtMost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		took := time.Duration(random.Int64N(int64(maxLatency)) >> random.IntN(30))
		ms := float64(took) / 1e6
		expect.Between(t, took.String(), millisecondsOf(cellOf(took)), ms, max(ms*1.01, ms+0.001))
	}
	expect.Equal(t, "a bound", millisecondsOf(cellOf(25*time.Millisecond)), 25)
	expect.Equal(t, "too long", cellOf(time.Hour), lastCell)
	expect.Equal(t, "negative", cellOf(-time.Hour), 0)
}

func BenchmarkRule(b *testing.B) {
	details := make([]string, 2*maxDetailsOfRule)
	for i := range details {
		details[i] = "shop.path_/cart.user_" + strconv.Itoa(i)
	}
	for _, c := range []struct {
		name    string
		details []string
	}{{"path", []string{""}}, {"detail", details[:100]}, {"full", details[maxDetailsOfRule:]}} {
		b.Run(c.name, func(b *testing.B) {
			const path = "shop.path_/cart.user"
			r := NewRegistry()
			for _, detail := range details[:maxDetailsOfRule] {
				r.Rule(path, detail)
			}
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					r.Rule(path, c.details[i%len(c.details)]).TotalHits.Add(1)
				}
			})
		})
	}
}

func BenchmarkObserveCall(b *testing.B) {
	r := NewRegistry()
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for i := 0; pb.Next(); i++ {
			r.ObserveCall(time.Duration(i%50) * time.Microsecond)
		}
	})
}
