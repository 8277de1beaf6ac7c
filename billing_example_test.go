package allot_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/allot/allot"
)

func ExampleLimit_From() {
	plan := allot.Calendar(10_000, allot.Month, time.UTC)
	subscribed := time.Date(2025, time.January, 31, 9, 30, 0, 0, time.UTC)
	fmt.Println(plan.From(subscribed))
	// Output: Calendar 10000 per month in UTC, from day 31 at 09:30:00
}

func ExampleRule_Charge() {
	ctx := context.Background()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	tokens, _ := lim.Rule("tokens", allot.TokenBucket(1000, 24*time.Hour))

	for _, chunk := range []int64{400, 400, 400} { // a reply that has begun is not cut off
		if err := tokens.Charge(ctx, "acme", chunk); err != nil {
			log.Print(err)
		}
	}
	d, _ := tokens.Allow(ctx, "acme")
	fmt.Println("the next request is allowed:", d.Allowed)
	// Output: the next request is allowed: false
}

func ExampleLimiter_Usage() {
	ctx := context.Background()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	pro, _ := lim.Rule("requests", allot.Calendar(5000, allot.Month, time.UTC))
	_, _ = pro.AllowN(ctx, "acme", 1800)

	downgraded := pro.With(allot.Calendar(1000, allot.Month, time.UTC))
	usage, err := lim.Usage(ctx, allot.Check{Rule: downgraded, Key: "acme"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(usage[0].Used, "of", usage[0].Limit)
	// Output: 1800 of 1000
}
