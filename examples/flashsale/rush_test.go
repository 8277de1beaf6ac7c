package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// crowd is buyers, and what they have been told.
type crowd struct {
	instances []*instance
	orders    atomic.Int64
	statuses  [600]atomic.Int64
	receipts  sync.Map // the orders that were said to be sold
}

func (c *crowd) told(a answer) int64 { return c.statuses[a.status].Load() }

// do takes a step, and at times sends it twice at once.
func (c *crowd) do(ctx context.Context, o order, s step) int {
	var repeat sync.WaitGroup
	defer repeat.Wait()
	if rand.IntN(3) == 0 {
		repeat.Go(func() { c.instances[rand.IntN(len(c.instances))].send(ctx, o, s) })
	}
	status := insist(ctx, c.instances, o, s)
	c.statuses[status].Add(1)
	if status == bought.status {
		c.receipts.Store(o, true)
	}
	return status
}

// buy places an order, as one of ten greedy users at times. A fickle buyer may not pay for it.
func (c *crowd) buy(ctx context.Context, fickle bool) {
	o := order{fmt.Sprint("user", rand.IntN(100_000)), fmt.Sprint(c.orders.Add(1))}
	if rand.IntN(10) == 0 {
		o.User = fmt.Sprint("greedy", rand.IntN(10))
	}
	if c.do(ctx, o, place) != held.status {
		return
	}
	switch mood := rand.IntN(10); {
	case !fickle || mood > 3:
		c.do(ctx, o, pay)
	case mood == 0: // walks away
	case mood == 1:
		c.do(ctx, o, bounce)
		c.do(ctx, o, cancel)
	case mood == 2: // pays, and does not wait for the answer
		c.instances[rand.IntN(len(c.instances))].send(ctx, o, pay)
	default:
		var both sync.WaitGroup
		both.Go(func() { c.do(ctx, o, pay) })
		both.Go(func() { c.do(ctx, o, cancel) })
		both.Wait()
	}
}

// rush has buyers order until the function that it returns is called.
func (c *crowd) rush(ctx context.Context, fickle bool) (stop func()) {
	var over atomic.Bool
	var buyers sync.WaitGroup
	for range 24 {
		buyers.Go(func() {
			for !over.Load() && ctx.Err() == nil {
				c.buy(ctx, fickle)
			}
		})
	}
	return func() {
		over.Store(true)
		buyers.Wait()
	}
}

// Each step waits for the sale to get so far, so the machine's speed does not matter.
func TestRush(t *testing.T) {
	if testing.Short() {
		t.Skip("sells 3,000 units")
	}
	const units = 3000
	redis, dir, c := redistest.Start(t), t.TempDir(), new(crowd)
	for _, journal := range []string{"a.log", "b.log", "c.log", "d.log"} {
		c.instances = append(c.instances, startInstance(t, redis.Addr, filepath.Join(dir, journal), units))
	}
	ctx, giveUp := context.WithTimeout(t.Context(), 110*time.Second)
	defer giveUp()
	await := func(what string, done func() bool) {
		t.Helper()
		for ; !done(); time.Sleep(2 * time.Millisecond) {
			if ctx.Err() != nil {
				t.Fatalf("gave up waiting for %s, after %d orders and %d sales", what, c.orders.Load(), c.told(bought))
			}
		}
	}

	stop := c.rush(ctx, true)
	reset := func() { redis.Do("client", "kill", "type", "normal") }
	freeze := func() {
		redis.Freeze()
		time.Sleep(2 * timeout)
		redis.Thaw()
	}
	for _, fault := range []func(){reset, c.instances[3].kill, reset, freeze, reset, c.instances[2].kill, reset} {
		next := c.told(bought) + units/15
		await("sales before the next fault", func() bool { return c.told(bought) >= next })
		fault()
	}
	stop()
	for _, a := range []answer{declined, cancelled, overCap} {
		if c.told(a) == 0 {
			t.Errorf("nobody was told %q", a.text)
		}
	}

	lim, err := allot.New(redis.Client(t), allot.WithPrefix(prefix), allot.Transient(), allot.WithTimeout(time.Minute))
	expect.NoError(t, err)
	defer lim.Close()
	b := booksBeside(c.instances[0].journal, io.Discard)
	office, err := newShop(lim, units, ttl, b)
	expect.NoError(t, err)
	audit := func() (left int64) {
		t.Helper()
		await("every order to be finished", func() bool {
			open, err := b.unfinished()
			for _, o := range open { // the instances have read its void, which is in an earlier journal, after the rest
				if errors.Is(lim.Commit(ctx, o.id()), allot.ErrNoHold) {
					b.enter(fmt.Sprintf("%s %q %q", void, o.User, o.Name))
				}
			}
			return err == nil && len(open) == 0
		})
		d, err := office.stock.Peek(ctx, item)
		expect.NoError(t, err)
		t.Logf("%d orders: %d units sold and %d left", c.orders.Load(), len(b.sold), d.Remaining)
		expect.Equal(t, "sold and left", int64(len(b.sold))+d.Remaining, units)
		return d.Remaining
	}
	time.Sleep(ttl + time.Second)
	expect.Between(t, "left", audit(), 1, units)

	stop = c.rush(ctx, false)
	await("the stock to run out", func() bool { return c.told(soldOut) > 0 })
	stop()
	expect.Equal(t, "left in the end", audit(), 0)
	for user, n := range b.byUser {
		expect.Between(t, "the units of "+user, n, 0, eachUser)
	}
	for o := range c.receipts.Range {
		if !b.sold[o.(order)] {
			t.Errorf("%v has a receipt, and is not in the journals", o)
		}
	}
}
