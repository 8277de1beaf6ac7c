package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/rules"
)

// BenchmarkThreeHotRules measures a request that meets three rules of many, beside
// a plain hot Allow.
func BenchmarkThreeHotRules(b *testing.B) {
	client := redistest.Start(b).Client(b)
	node := func() *allot.Limiter {
		lim, err := allot.New(client)
		expect.NoError(b, err)
		b.Cleanup(func() { lim.Close() })
		return lim
	}
	run := func(name string, decide func() bool) {
		for range 200_000 {
			decide()
		}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if !decide() {
					b.Fatal("denied")
				}
			}
		})
	}

	plain, err := node().Rule("plain", allot.TokenBucket(1e9, time.Second))
	expect.NoError(b, err)
	run("plain", func() bool {
		d, _ := plain.Allow(ctx, "ann")
		return d.Allowed
	})
	shadowed := load(b, node(), "rules: [{name: real, limit: 1000000000/s}, {name: trial, limit: 1000000000/s, shadow: true}]")
	run("with-a-shadow", func() bool {
		r, _ := shadowed.Allow(ctx, rules.Attributes(nil))
		return r.Allowed
	})
	for _, size := range []int{100, 1000, 10_000} {
		var text strings.Builder
		text.WriteString("rules:\n- {name: global, limit: 1000000000/s}\n- {name: user, by: user, limit: 1000000000/s}\n")
		for i := range size - 2 {
			match := [...]string{"method: GET, path: '/api/r%d/{id}'", "path: /page/%d", "product: p%d"}[i%3]
			fmt.Fprintf(&text, "- {name: r%d, match: {"+match+"}, by: ip, limit: 1000000000/s}\n", i, i)
		}
		s, req := load(b, node(), text.String()), request("ip=192.0.2.1 user=ann method=GET path=/api/r42/7")
		run(fmt.Sprint(size, "-rules"), func() bool {
			r, _ := s.Allow(ctx, req)
			return r.Allowed
		})
	}
}
