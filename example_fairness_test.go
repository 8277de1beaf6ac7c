package allot_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/allot/allot"
)

// All customers share one budget of a model's tokens. While it is short, interactive requests come
// before batch jobs, and a paying customer gets four times the share of another.
func ExampleCheck_fairShares() {
	lim, err := allot.NewLocal()
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	tokens, _ := lim.Rule("model", allot.TokenBucket(600_000, time.Minute))

	for _, check := range []allot.Check{
		{Rule: tokens, N: 2000, Tenant: "acme", Weight: 4},
		{Rule: tokens, N: 500, Tenant: "hobbyist"},
		{Rule: tokens, N: 30_000, Tenant: "acme", Priority: -1},
	} {
		d, _ := lim.AllowAll(context.Background(), check)
		if d.Reason == allot.OverShare {
			fmt.Println(check.Tenant, "should come back in", d.RetryAfter)
			continue
		}
		fmt.Println(check.Tenant, d.Allowed)
	}
	// Output:
	// acme true
	// hobbyist true
	// acme true
}
