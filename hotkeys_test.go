package allot_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestHotKeysFollowAZipfLoad(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(1000, time.Second))
		node.Refuse() // miniredis is too slow for so many cold keys
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1_000_000)
		for _, era := range []string{"old", "new"} {
			for i := range 20_000 * 8 {
				_, _ = r.Allow(ctx, era+strconv.FormatUint(zipf.Uint64(), 10))
				if i%100 == 0 {
					time.Sleep(5 * ms)
				}
			}
			top, found := node.HotKeys()[:10], 0
			for rank := range 10 {
				if slices.ContainsFunc(top, func(k allot.HotKey) bool { return k.Key == era+strconv.Itoa(rank) }) {
					found++
				}
			}
			expect.Between(t, era+" keys of the true top 10", found, 9, 10)
		}
	})
}

func TestHotKeysTellRates(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("api", allot.TokenBucket(1000, time.Second).WithBurst(200))
		new(testbed.Traffic).Offer(t, r, 1, 3000, 5*time.Second)
		passes(t, 5, strings.Repeat("é", 1000), r)
		keys := node.HotKeys()
		expect.Equal(t, "keys", len(keys), 2)
		expect.Equal(t, "the hottest", keys[0].Rule+" "+keys[0].Key, "api k")
		expect.Between(t, "offered", keys[0].Offered, 2850, 3150)
		expect.Between(t, "denied", keys[0].Denied, 1850, 2150)
		expect.Equal(t, "a long key", keys[1].Key, strings.Repeat("é", 62)+"…")
		time.Sleep(time.Minute)
		expect.Equal(t, "keys a minute later", len(node.HotKeys()), 0)
	})
}
