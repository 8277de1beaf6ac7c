package allot_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/allot/allot"
)

func ExampleLimiter_WaitReserve() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	tokens, _ := lim.Rule("tokens", allot.TokenBucket(10_000, 24*time.Hour))
	calls, _ := lim.Rule("calls", allot.Concurrency(4))

	ctx := context.Background()
	reservation, err := lim.WaitReserve(ctx,
		allot.Check{Rule: tokens, N: 2000, Tenant: "acme", Priority: 1},
		allot.Check{Rule: calls, Key: "acme"},
	)
	if err != nil {
		log.Print(err)
		return
	}
	_ = reservation.Settle(ctx, tokens, 800) // what the call really used
	_ = reservation.Settle(ctx, calls, 0)    // frees the slot

	d, _ := tokens.Peek(ctx, "")
	fmt.Println(d.Remaining)
	// Output: 9200
}
