package beside

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

const (
	callers = 64
	rounds  = 5
	sample  = 3 * time.Second
)

func limitedBy(n uint32, unit string, keys ...string) []file {
	f := file{Domain: "d"}
	for _, key := range keys {
		f.Descriptors = append(f.Descriptors, descriptor{Key: key, RateLimit: &rateLimit{RequestsPerUnit: n, Unit: unit}})
	}
	return []file{f}
}

func requestFor(value int64, keys ...string) *rls.RateLimitRequest {
	r := &rls.RateLimitRequest{Domain: "d"}
	for _, key := range keys {
		entry := &common.RateLimitDescriptor_Entry{Key: key, Value: strconv.FormatInt(value, 10)}
		r.Descriptors = append(r.Descriptors, &common.RateLimitDescriptor{Entries: []*common.RateLimitDescriptor_Entry{entry}})
	}
	return r
}

// outcome is what the callers of a load have seen.
type outcome struct {
	latencies []time.Duration // sorted
	allowed   []call
	errors    int
}

type call struct{ start, end time.Time }

func (o *outcome) p99() time.Duration { return o.latencies[len(o.latencies)*99/100] }

// flood has callers send requests flat out, to each process in turn.
func flood(span time.Duration, request func() *rls.RateLimitRequest, to ...*process) (all outcome) {
	var mu sync.Mutex
	var running sync.WaitGroup
	end := time.Now().Add(span)
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(span+time.Second, cancel).Stop()
	for i := range callers {
		running.Go(func() {
			var o outcome
			for start := time.Now(); start.Before(end); start = time.Now() {
				response, err := to[i%len(to)].ShouldRateLimit(ctx, request())
				now := time.Now()
				o.latencies = append(o.latencies, now.Sub(start))
				if err != nil {
					o.errors++
				} else if response.GetOverallCode() == rls.RateLimitResponse_OK {
					o.allowed = append(o.allowed, call{start, now})
				}
			}
			mu.Lock()
			defer mu.Unlock()
			all = outcome{append(all.latencies, o.latencies...), append(all.allowed, o.allowed...), all.errors + o.errors}
		})
	}
	running.Wait()
	slices.Sort(all.latencies)
	return all
}

var cpuLines = regexp.MustCompile(`used_cpu_(?:sys|user):([0-9.]+)`)

func cpuSeconds(tb testing.TB, redis *redistest.Server) (sum float64) {
	for _, match := range cpuLines.FindAllStringSubmatch(redis.Do("info", "cpu"), -1) {
		seconds, err := strconv.ParseFloat(match[1], 64)
		expect.NoError(tb, err)
		sum += seconds
	}
	return sum
}

// BenchmarkSpeed alternates the two services, and reports the medians of some rounds. Run it with -benchtime 1x.
func BenchmarkSpeed(b *testing.B) {
	theirs, ours := theirBinary(b), ourBinary(b)
	const ample, every = 1e9, 1 << 62
	for _, work := range []struct {
		name   string
		limit  uint32
		values int64
		keys   []string
		env    []string
	}{
		{"100_keys", ample, 100, []string{"a"}, nil},
		{"100_keys_over_their_limits", 10, 100, []string{"a"}, nil},
		{"three_descriptors", ample, 100, []string{"a", "b", "c"}, nil},
		{"three_that_spare", ample, 100, []string{"a", "b", "c"}, []string{"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true"}},
		{"new_keys", 100, every, []string{"a"}, nil},
		{"three_new_keys", 100, every, []string{"a", "b", "c"}, nil},
	} {
		b.Run(work.name, func(b *testing.B) {
			files, figures := limitedBy(work.limit, "minute", work.keys...), map[string][]float64{}
			var serial atomic.Int64
			request := func() *rls.RateLimitRequest { return requestFor(serial.Add(1)%work.values, work.keys...) }
			measure := func(name string, p *process) (rate, cpu float64) {
				flood(sample/3, request, p)
				before := cpuSeconds(b, p.redis)
				o := flood(sample, request, p)
				expect.Equal(b, name+": errors", o.errors, 0)
				calls := float64(len(o.latencies))
				rate, cpu = calls/sample.Seconds(), (cpuSeconds(b, p.redis)-before)*1e6/calls
				for unit, figure := range map[string]float64{"calls/s": rate, "p99-ms": o.p99().Seconds() * 1e3, "redis-µs": cpu} {
					figures[name+"-"+unit] = append(figures[name+"-"+unit], figure)
				}
				time.Sleep(sample / 2) // for its background work to end
				return rate, cpu
			}
			their, our := start(b, theirs, redistest.Start(b), files, work.env...), start(b, ours, redistest.Start(b), files, work.env...)
			for range rounds {
				theirRate, theirCPU := measure("their", their)
				rate, cpu := measure("our", our)
				figures["x-speed"] = append(figures["x-speed"], rate/theirRate)
				figures["x-redis"] = append(figures["x-redis"], cpu/theirCPU)
			}
			for unit, all := range figures {
				b.ReportMetric(slices.Sorted(slices.Values(all))[rounds/2], unit)
			}
		})
	}
}

// excess is by how much the calls that began and ended within one second were over its limit, in all.
func excess(allowed []call, limit int) (sum int) {
	bySecond := map[int64]int{}
	for _, c := range allowed {
		if c.start.Unix() == c.end.Unix() {
			bySecond[c.start.Unix()]++
		}
	}
	for _, n := range bySecond {
		sum += max(n-limit, 0)
	}
	return sum
}

// BenchmarkTwoReplicas floods two of ours with over three times their limit, and then freezes Redis.
func BenchmarkTwoReplicas(b *testing.B) {
	const limit, span = 5000, 6 * time.Second
	binary, redis, files := ourBinary(b), redistest.Start(b), limitedBy(limit, "second", "a")
	replicas := []*process{start(b, binary, redis, files), start(b, binary, redis, files)}
	for _, phase := range []string{"overload", "frozen"} {
		o := flood(span, func() *rls.RateLimitRequest { return requestFor(0, "a") }, replicas...)
		for unit, figure := range map[string]float64{
			"calls/s": float64(len(o.latencies)) / span.Seconds(), "allowed/s": float64(len(o.allowed)) / span.Seconds(),
			"excess": float64(excess(o.allowed, limit)), "errors": float64(o.errors),
			"p99-ms": o.p99().Seconds() * 1e3, "max-ms": slices.Max(o.latencies).Seconds() * 1e3,
		} {
			b.ReportMetric(figure, fmt.Sprint(phase, "-", unit))
		}
		redis.Freeze()
	}
	redis.Thaw()
}
