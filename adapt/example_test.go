package adapt_test

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
)

func Example() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(1000, time.Second).WithBurst(100))

	tuner, _ := adapt.New(lim, nil, adapt.WithLogger(slog.New(slog.DiscardHandler))) // with Redis, pass its client
	defer tuner.Close()
	err := tuner.Tune(api, adapt.Config{
		Floor: 100, Ceiling: 1000,
		Targets: map[string]float64{"latency": 0.2},
		WarmUp:  &adapt.WarmUp{From: 0.25, Over: time.Minute},
	})
	fmt.Println(api.Limit(), err)
	// Output: TokenBucket 250 per 1s, burst 25 <nil>
}
