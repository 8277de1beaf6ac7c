package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

const (
	units    = 2000
	requests = 200_000
	stuck    = 5 // payments under way on the instance that is killed

	asInstance = "FLASHSALE_TEST_INSTANCE"
)

func TestMain(m *testing.M) {
	if os.Getenv(asInstance) != "" {
		go main()
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone, however it ends
		return
	}
	m.Run()
}

type instance struct {
	addr, journal string
	kill          func()
}

func startInstance(t *testing.T, redis, journal string, stock int) *instance {
	t.Helper()
	cmd := exec.Command(os.Args[0], "serve", "-redis", redis, "-listen", "127.0.0.1:0", "-journal", journal, "-stock", fmt.Sprint(stock))
	cmd.Env, cmd.Stderr = append(os.Environ(), asInstance+"=1", "GORACE=halt_on_error=1"), t.Output()
	_, err := cmd.StdinPipe()
	expect.NoError(t, err)
	out, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	in := &instance{journal: journal, kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	t.Cleanup(in.kill)
	_, err = fmt.Fscanln(out, &in.addr)
	expect.NoError(t, err)
	return in
}

// countOrders counts the orders in the instances' journals by their last state, and the
// units sold by user.
func countOrders(t *testing.T, instances ...*instance) (orders, bought map[string]int64) {
	t.Helper()
	last, orders, bought := map[string]string{}, map[string]int64{}, map[string]int64{}
	for _, in := range instances {
		text, err := os.ReadFile(in.journal)
		expect.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); strings.HasSuffix(line, "\n") {
				if last[f[0]] = f[1]; f[1] == sold {
					bought[strings.Trim(f[2], `"`)]++
				}
			}
		}
	}
	for _, state := range last {
		orders[state]++
	}
	return orders, bought
}

type buyer struct{ user, card string }

// anyBuyer is one of ten greedy users at times, and has a bad card at times.
func anyBuyer() buyer {
	b := buyer{fmt.Sprint("user", rand.IntN(100_000)), "good"}
	if rand.IntN(10) == 0 {
		b.user = fmt.Sprint("greedy", rand.IntN(10))
	}
	if rand.IntN(5) == 0 {
		b.card = "bad"
	}
	return b
}

func (b buyer) send(w io.Writer) {
	fmt.Fprintf(w, "POST /buy?card=%s HTTP/1.1\r\nHost: shop\r\nX-User: %s\r\nX-Forwarded-For: 198.18.%d.%d\r\n\r\n",
		b.card, b.user, rand.IntN(256), rand.IntN(256))
}

// crowd is what buyers have been told.
type crowd struct {
	all      atomic.Int64
	statuses [600]atomic.Int64
	mu       sync.Mutex
	receipts map[string]int64
}

// shop sends batches of requests down one connection while more reports true. They are
// pipelined, or the crowd would take more of the machine than the shop.
func (c *crowd) shop(ctx context.Context, in *instance, more func() bool) error {
	conn, err := net.Dial("tcp", in.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	r, w, batch := bufio.NewReader(conn), bufio.NewWriter(conn), make([]buyer, 25)
	for more() {
		for i := range batch {
			batch[i] = anyBuyer()
			batch[i].send(w)
		}
		if err := w.Flush(); err != nil {
			return err
		}
		for _, b := range batch {
			response, err := http.ReadResponse(r, nil)
			if err != nil {
				return err
			}
			response.Body.Close()
			c.all.Add(1)
			if c.statuses[response.StatusCode].Add(1); response.StatusCode == http.StatusCreated {
				c.mu.Lock()
				c.receipts[b.user]++
				c.mu.Unlock()
			}
		}
	}
	return nil
}

// Each step waits for the sale to get so far, so the machine's speed does not matter.
func TestRush(t *testing.T) {
	if testing.Short() {
		t.Skip("sends 200,000 requests")
	}
	redis := redistest.Start(t)
	dir := t.TempDir()
	var all []*instance
	for _, journal := range []string{"a.log", "b.log", "c.log"} {
		all = append(all, startInstance(t, redis.Addr, filepath.Join(dir, journal), units))
	}
	doomed, c := all[2], &crowd{receipts: map[string]int64{}}
	var buyers sync.WaitGroup
	defer buyers.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 110*time.Second)
	defer cancel()
	await := func(what string, done func() bool) {
		t.Helper()
		for ; !done(); time.Sleep(2 * time.Millisecond) {
			if ctx.Err() != nil {
				orders, _ := countOrders(t, all...)
				t.Fatalf("gave up waiting for %s, after %d requests and the orders %v", what, c.all.Load(), orders)
			}
		}
	}
	told := func(status int) int64 { return c.statuses[status].Load() }

	for i := range int64(stuck) {
		conn, err := net.Dial("tcp", doomed.addr)
		expect.NoError(t, err)
		defer conn.Close()
		var sent time.Time
		await("a payment to hang", func() bool {
			orders, _ := countOrders(t, doomed)
			if orders[paying] <= i && time.Since(sent) > 2*timeout { // again if it was refused
				sent = time.Now()
				buyer{fmt.Sprint("slow", i), "slow"}.send(conn)
			}
			return orders[paying] > i
		})
	}

	var killed, over atomic.Bool
	for i := range 18 {
		buyers.Go(func() {
			more := func() bool { return !over.Load() }
			err := c.shop(ctx, all[i%3], more)
			if all[i%3] == doomed && killed.Load() {
				err = c.shop(ctx, all[i%2], more)
			}
			if err != nil && ctx.Err() == nil {
				t.Error(err)
				cancel()
			}
		})
	}
	await("sales before the kill", func() bool { return told(http.StatusCreated) >= units/5 })
	killed.Store(true)
	doomed.kill()
	await("sales before the freeze", func() bool { return told(http.StatusCreated) >= 2*units/5 })
	redis.Freeze()
	time.Sleep(2 * time.Second)
	redis.Thaw()
	atThaw := told(http.StatusCreated)
	await("the rush to end", func() bool { return c.all.Load() >= requests && told(http.StatusGone) > 0 })
	over.Store(true)
	buyers.Wait()

	for _, status := range []int{http.StatusTooManyRequests, http.StatusPaymentRequired, http.StatusConflict} {
		if told(status) == 0 {
			t.Errorf("nobody was answered %d", status)
		}
	}
	if told(http.StatusCreated) == atThaw {
		t.Error("nothing was sold after the freeze")
	}

	// A unit that is neither sold nor left is stranded. Every order that stopped at
	// "paying" has one, an order at "asking" or "declined" may, and no other does.
	lim, err := allot.New(redis.Client(t), allot.WithPrefix(prefix), allot.Transient(), allot.WithTimeout(time.Minute))
	expect.NoError(t, err)
	defer lim.Close()
	office, err := newShop(lim, units, io.Discard, booksBeside(doomed.journal))
	expect.NoError(t, err)
	orders, _ := countOrders(t, all...)
	doubtful := orders[asking] + orders[declined]
	var left, stranded int64
	changed := time.Now()
	await("every unit to be accounted for", func() bool { // returns that the freeze held up may be on their way
		d, err := office.stock.Peek(ctx, item)
		expect.NoError(t, err)
		if d.Remaining != left || d.Source != allot.FromRedis {
			changed = time.Now()
		}
		left, stranded = d.Remaining, units-orders[sold]-d.Remaining
		return time.Since(changed) > 3*time.Second && stranded <= orders[paying]+doubtful
	})
	t.Logf("%d requests, %d refused at the door and %d in the outage; %d units sold, %d left, %d stranded; orders: %v",
		c.all.Load(), told(http.StatusTooManyRequests), told(http.StatusServiceUnavailable), orders[sold], left, stranded, orders)
	if orders[paying] < stuck || stranded < orders[paying] {
		t.Errorf("%d units are stranded, for %d unfinished payments of at least %d", stranded, orders[paying], stuck)
	}
	if doubtful > units/10 {
		t.Errorf("%d orders in doubt could hide a leak", doubtful)
	}

	// Put back on sale, the stranded units make up the stock exactly.
	expect.NoError(t, office.stock.Refund(ctx, item, stranded))
	rest := told(http.StatusCreated) + left + stranded
	expect.NoError(t, c.shop(ctx, all[0], func() bool { return told(http.StatusCreated) < rest }))
	gone := told(http.StatusGone)
	expect.NoError(t, c.shop(ctx, all[1], func() bool { return told(http.StatusGone) < gone+100 }))

	orders, bought := countOrders(t, all...)
	if orders[sold] != units {
		t.Errorf("sold %d of %d", orders[sold], units)
	}
	for user, n := range bought {
		if n > eachUser {
			t.Errorf("%s bought %d", user, n)
		}
	}
	for user, n := range c.receipts {
		if n > bought[user] {
			t.Errorf("%s has %d receipts, and %d units in the journals", user, n, bought[user])
		}
	}
}
