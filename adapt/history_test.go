package adapt_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/adapt"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// The names and the format are spelled out, because fleets have histories stored in them.
func TestForecastFindsTheWeekInAStoredHistory(t *testing.T) {
	const (
		stateKey, historyKey = "allot:1:_:adapt:r", "allot:1:_:adapt:r:3600000"
		week, fields         = 168, 20160
	)
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		random, rates := rand.New(rand.NewPCG(1, 2)), make([]int64, week)
		for i := range rates {
			rates[i] = 200 + random.Int64N(200)
		}
		now := time.Now().Unix() / 3600
		rates[now%week] = 400
		for hour := now - 8*week; hour < now; hour++ {
			b.Mini.HSet(historyKey, fmt.Sprint(hour%fields), fmt.Sprint(hour, 3600*rates[hour%week]))
		}

		m := join(t, b, 1000, adapt.Config{Floor: 1, Ceiling: 2000, Forecast: &adapt.Forecast{Interval: time.Hour}})
		time.Sleep(3 * time.Second)
		m.wantLimit(t, "in the busiest hour of the week", 400, 470)
		state, err := b.Client().HGet(ctx, stateKey, "state").Result()
		expect.NoError(t, err)
		if !strings.Contains(state, "a week") {
			t.Errorf("the model has no weekly lag: %s", state)
		}
	})
}
