package allot_test

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func benchRule(b *testing.B, limit allot.Limit) *allot.Rule {
	lim, err := allot.New(redistest.Start(b).Client(b))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { lim.Close() })
	r, err := lim.Rule("bench", limit)
	if err != nil {
		b.Fatal(err)
	}
	return r
}

// benchHot measures one key that is always allowed, or always denied, beside
// x/time/rate doing the same.
func benchHot(b *testing.B, limit allot.Limit, peer *rate.Limiter, allowed bool) {
	r := benchRule(b, limit)
	peer.Allow()
	for range 100_000 {
		_, _ = r.Allow(ctx, "tenant-42")
	}
	b.Run("allot", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if d, err := r.Allow(ctx, "tenant-42"); d.Allowed != allowed || d.Source == allot.FromFallback {
				b.Fatal(d, err)
			}
		}
	})
	b.Run("x-time-rate", func(b *testing.B) {
		for b.Loop() {
			if peer.Allow() != allowed {
				b.Fatal("wrong answer")
			}
		}
	})
}

func BenchmarkHotAllow(b *testing.B) {
	benchHot(b, allot.TokenBucket(1e9, time.Second), rate.NewLimiter(1e9, 1e9), true)
}

func BenchmarkHotDeny(b *testing.B) {
	benchHot(b, allot.TokenBucket(1, time.Hour), rate.NewLimiter(rate.Every(time.Hour), 1), false)
}

func BenchmarkNewKeys(b *testing.B) {
	r := benchRule(b, allot.TokenBucket(100, time.Second))
	var next atomic.Int64
	b.ReportAllocs()
	b.SetParallelism(32)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if d, err := r.Allow(ctx, strconv.FormatInt(next.Add(1), 10)); d.Source != allot.FromRedis {
				b.Error(d, err)
				return
			}
		}
	})
}

func BenchmarkNewKeysOneCaller(b *testing.B) {
	r := benchRule(b, allot.TokenBucket(100, time.Second))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if d, err := r.Allow(ctx, strconv.Itoa(i)); d.Source != allot.FromRedis {
			b.Fatal(d, err)
		}
	}
}

func BenchmarkLocal(b *testing.B) {
	for _, keys := range []int{1, 50_000} {
		for name, limit := range tokenKinds(1e12) {
			b.Run(fmt.Sprint(keys, "/", name), func(b *testing.B) {
				lim, err := allot.NewLocal()
				expect.NoError(b, err)
				defer lim.Close()
				r, err := lim.Rule("bench", limit)
				expect.NoError(b, err)
				names := make([]string, keys)
				for i := range names {
					names[i] = strconv.Itoa(i)
				}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if d, err := r.Allow(ctx, names[i%keys]); !d.Allowed {
						b.Fatal(d, err)
					}
				}
			})
		}
	}
}

// BenchmarkHold times a Hold of a stock and a user's cap, and its Commit, beside other holds on that stock.
func BenchmarkHold(b *testing.B) {
	for _, others := range []int{0, 100_000} {
		server := redistest.Start(b)
		lim := must(allot.New(server.Client(b), allot.WithTimeout(time.Second)))
		stock, perUser := must(lim.Rule("stock", allot.Quota(1e9, future))), must(lim.Rule("user", allot.Quota(1, future)))
		var next atomic.Int64
		hold := func() (id string) {
			id = strconv.FormatInt(next.Add(1), 10)
			if d, err := lim.Hold(ctx, id, time.Hour, allot.Check{Rule: stock, Key: "sku"}, allot.Check{Rule: perUser, Key: id}); !d.Allowed {
				b.Error(d, err)
			}
			return id
		}
		var filling errgroup.Group
		filling.SetLimit(64)
		for range others {
			filling.Go(func() error { hold(); return nil })
		}
		_ = filling.Wait() // none fails
		b.Run(fmt.Sprint("others=", others), func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(32)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if err := lim.Commit(ctx, hold()); err != nil {
						b.Error(err)
					}
				}
			})
		})
		lim.Close()
	}
}
