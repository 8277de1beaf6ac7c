package allot_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	lim, err := allot.New(rdb)
	if err != nil {
		panic(err)
	}
	defer lim.Close()

	api, err := lim.Rule("api", allot.TokenBucket(1000, time.Second).WithBurst(2000))
	if err != nil {
		panic(err)
	}
	if d, _ := api.Allow(context.Background(), "tenant-42"); !d.Allowed {
		log.Printf("%v: try again in %v", d.Reason, d.RetryAfter)
	}
}

func ExampleRule_Allow() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	login, _ := lim.Rule("login", allot.TokenBucket(2, time.Hour))

	for range 3 {
		d, _ := login.Allow(context.Background(), "ann")
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}

func ExampleRule_With() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(1000, 24*time.Hour))
	_, _ = api.AllowN(context.Background(), "acme", 900)

	d, _ := api.With(allot.TokenBucket(5000, 24*time.Hour)).Peek(context.Background(), "acme")
	fmt.Println(d.Remaining, "of", d.Limit)
	// Output: 4100 of 5000
}

func ExampleRule_Wait() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	crawl, _ := lim.Rule("crawl", allot.LeakyBucket(100, time.Second))

	for page := range 3 {
		if err := crawl.Wait(context.Background(), "example.org"); err != nil {
			panic(err)
		}
		fmt.Println("page", page) // 10 ms apart
	}
	// Output:
	// page 0
	// page 1
	// page 2
}

func ExampleRule_Acquire() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	exports, _ := lim.Rule("exports", allot.Concurrency(1))

	release, first, _ := exports.Acquire(context.Background(), "acme")
	_, second, _ := exports.Acquire(context.Background(), "acme")
	release()
	fmt.Println(first.Allowed, second.Allowed)
	// Output: true false
}

func ExampleLimiter_AllowAll() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	global, _ := lim.Rule("global", allot.TokenBucket(1000, time.Second))
	perUser, _ := lim.Rule("user", allot.SlidingWindow(1, time.Minute))

	for range 2 {
		d, _ := lim.AllowAll(context.Background(), allot.Check{Rule: global}, allot.Check{Rule: perUser, Key: "ann"})
		fmt.Println(d.Allowed, d.Rule.Name())
	}
	// Output:
	// true user
	// false user
}

func ExampleLimiter_Reserve() {
	ctx := context.Background()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	budget, _ := lim.Rule("llm", allot.SlidingWindow(10_000, time.Hour))

	reservation, _, _ := lim.Reserve(ctx, allot.Check{Rule: budget, Key: "acme", N: 4000})
	_ = reservation.Settle(ctx, budget, 1200) // the reply was shorter than feared
	_ = reservation.Cancel(ctx)               // does nothing now, so it can be deferred

	d, _ := budget.Peek(ctx, "acme")
	fmt.Println(d.Remaining)
	// Output: 8800
}

func ExampleLimiter_Blocks() {
	ctx := context.Background()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(100, time.Second))

	_ = api.Block(ctx, "mallory", time.Hour)
	d, _ := api.With(allot.Unlimited()).Allow(ctx, "mallory")
	fmt.Println(d.Reason)

	blocks, _ := lim.Blocks(ctx)
	for _, b := range blocks {
		fmt.Println(b.Rule, b.Key, time.Until(b.Until).Round(time.Minute))
	}
	// Output:
	// blocked
	// api mallory 1h0m0s
}

func ExampleMask() {
	fmt.Println(allot.Mask("abc")) // the key to give to a rule, in place of the secret
	// Output: sha256-ungWv48Bz-pBQUDeXa4iI7AD
}

func ExampleRestore() {
	orders := map[string]int64{"console": 498} // the shop's own database
	sold := func(_ context.Context, item string) (int64, error) { return orders[item], nil }

	lim, _ := allot.NewLocal()
	defer lim.Close()
	stock, _ := lim.Rule("stock", allot.Quota(500, time.Now().Add(time.Hour)), allot.Restore(sold))

	d, _ := stock.Allow(context.Background(), "console")
	fmt.Println(d.Allowed, d.Remaining)
	// Output: true 1
}

func ExampleLimiter_Hold() {
	ctx := context.Background()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	stock, _ := lim.Rule("stock", allot.Quota(5, time.Now().Add(time.Hour)))

	for _, order := range []string{"order-1", "order-1", "order-2"} { // the first is retried
		d, _ := lim.Hold(ctx, order, 10*time.Minute, allot.Check{Rule: stock, Key: "sku-7", N: 2})
		fmt.Println(order, d.Allowed, d.Remaining)
	}
	fmt.Println(lim.Commit(ctx, "order-1"), lim.Release(ctx, "order-2"))
	fmt.Println(errors.Is(lim.Commit(ctx, "order-2"), allot.ErrNoHold))
	// Output:
	// order-1 true 3
	// order-1 true 3
	// order-2 true 1
	// <nil> <nil>
	// true
}

func ExampleRule_AllowUpTo() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	mails, _ := lim.Rule("mails", allot.TokenBucket(100, 24*time.Hour))

	for range 3 {
		granted, _, _ := mails.AllowUpTo(context.Background(), "acme", 70)
		fmt.Println(granted)
	}
	// Output:
	// 70
	// 30
	// 0
}
