package adapt_test

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

var (
	overload = flag.Bool("overload", false, "run TestOverload, which needs two idle cores for a minute")
	work     = flag.Int("overload.work", 8, "the megabytes that its service hashes for each request")
	burst    = flag.Int64("overload.burst", 0, "the burst of its limit of 5,000 a second, if not the default")
	target   = flag.Float64("overload.target", 0.95, "its target for the CPU")
)

// serviceRedis, when set, makes the test binary be the service: unprotected if it is "none".
const serviceRedis = "ALLOT_TEST_SERVICE_REDIS"

func TestMain(m *testing.M) {
	logging.Disable()
	if addr := os.Getenv(serviceRedis); addr != "" {
		flag.Parse()
		serve(addr)
		return
	}
	os.Exit(m.Run())
}

// serve hashes for a few milliseconds a request, until its standard input ends.
func serve(redisAddr string) {
	block := make([]byte, 1<<20)
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for range *work {
			fmt.Fprint(w, sha256.Sum256(block)[0])
		}
	})
	if redisAddr != "none" {
		client := redis.NewClient(&redis.Options{Addr: redisAddr})
		lim, _ := allot.New(client)
		rule, _ := lim.Rule("service", allot.TokenBucket(5000, time.Second).WithBurst(cmp.Or(*burst, 5000)))
		tuner, _ := adapt.New(lim, client)
		if err := tuner.Tune(rule, adapt.Config{Floor: 10, Ceiling: 5000, Targets: map[string]float64{"cpu": *target}}); err != nil {
			panic(err)
		}
		handler = httplimit.ForRule(rule)(handler)
	}
	fmt.Println(httptest.NewServer(handler).URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startService(t *testing.T, redisAddr string) (url string, stop func()) {
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), serviceRedis+"="+redisAddr, "GOMAXPROCS=1"), t.Output()
	_, err := cmd.StdinPipe()
	expect.NoError(t, err)
	out, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(stop)
	line, _, err := bufio.NewReader(out).ReadLine()
	expect.NoError(t, err)
	return string(line), stop
}

const patience = 2 * time.Second

var client = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 2000}}

// get returns the status, or zero if there was none in time.
func get(url string) int {
	response, err := client.Get(url)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// drive offers Poisson arrivals. It returns each second's goodput, and the 99th percentile
// of the requests that were not refused, from some second on.
func drive(url string, rate float64, seconds, from int) (goodput []int, p99 time.Duration) {
	var mu sync.Mutex
	var latencies []time.Duration
	var callers sync.WaitGroup
	goodput = make([]int, seconds)
	start := time.Now()
	for at := time.Duration(0); int(at.Seconds()) < seconds; at += time.Duration(rand.ExpFloat64() / rate * 1e9) {
		time.Sleep(time.Until(start.Add(at)))
		callers.Go(func() {
			status, second := get(url), int(at.Seconds())
			mu.Lock()
			defer mu.Unlock()
			if status == http.StatusOK {
				goodput[second]++
			}
			if status != http.StatusTooManyRequests && second >= from {
				latencies = append(latencies, time.Since(start)-at)
			}
		})
	}
	callers.Wait()
	slices.Sort(latencies)
	return goodput, latencies[len(latencies)*99/100]
}

// capacity is what an unprotected service answers in a second, to callers who wait their turn.
func capacity(t *testing.T) float64 {
	const span = 5 * time.Second
	url, stop := startService(t, "none")
	defer stop()
	var served atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	for range 4 {
		callers.Go(func() {
			for time.Since(start) < span && get(url) == http.StatusOK {
				served.Add(1)
			}
		})
	}
	callers.Wait()
	return float64(served.Load()) / time.Since(start).Seconds()
}

func TestOverload(t *testing.T) {
	if !*overload {
		t.Skip("it needs -overload")
	}
	before := capacity(t)
	url, stop := startService(t, redistest.Start(t).Addr)
	goodput, protected := drive(url, 3*before, 30, 15)
	stop()
	after := capacity(t) // a shared machine's speed drifts

	url, _ = startService(t, "none")
	collapse, unprotected := drive(url, 3*before, 8, 4)
	t.Logf("capacity %.0f/s before and %.0f/s after; unprotected: goodput %v, p99 %v", before, after, collapse, unprotected)

	var sum int
	for _, n := range goodput[15:] {
		sum += n
	}
	percent := func(n int) float64 { return 100 * float64(n) / ((before + after) / 2) }
	least := percent(slices.Min(goodput[15:]))
	t.Logf("protected: goodput %v; from 15 s on, %.0f%% of capacity (%.0f%% to %.0f%%), p99 %v",
		goodput, percent(sum)/15, least, percent(slices.Max(goodput[15:])), protected)
	if least < 80 || protected > unprotected/5 {
		t.Error("want at least 80% in every second, and a fifth of the latency")
	}
}
