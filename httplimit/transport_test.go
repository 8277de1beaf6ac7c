package httplimit_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// upstream stands in for the network on virtual time. It takes as long as a request's
// "delay" parameter says, and answers 429, or the "status", if there are others, with them as headers.
type upstream struct {
	mu       sync.Mutex
	start    time.Time
	arrivals []time.Duration
}

func newUpstream() *upstream { return &upstream{start: time.Now()} }

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	u.arrivals = append(u.arrivals, time.Since(u.start).Round(100*time.Millisecond))
	u.mu.Unlock()
	query := r.URL.Query()
	if query.Has("delay") {
		time.Sleep(must(time.ParseDuration(query.Get("delay"))))
	}
	query.Del("delay")
	if len(query) > 0 {
		resp := &http.Response{StatusCode: must(strconv.Atoi(cmp.Or(query.Get("status"), "429"))), Header: http.Header{}, Body: http.NoBody}
		for name, values := range query {
			resp.Header[http.CanonicalHeaderKey(name)] = values
		}
		return resp, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (u *upstream) expect(t *testing.T, arrivals string) {
	t.Helper()
	slices.Sort(u.arrivals)
	expect.Equal(t, "the list of arrivals", fmt.Sprint(u.arrivals), arrivals)
}

// fleet returns two nodes' transports, which in Local share a limiter.
func (u *upstream) fleet(b *testbed.Bed, limit allot.Limit) (first, second *httplimit.Transport) {
	rules := testbed.Rules(b.Fleet(2), "out", limit)
	u.start = time.Now()
	return &httplimit.Transport{Rule: rules[0], Base: u}, &httplimit.Transport{Rule: rules[len(rules)-1], Base: u}
}

func get(t *testing.T, transport http.RoundTripper, url string) {
	t.Helper()
	if _, err := transport.RoundTrip(must(http.NewRequest(http.MethodGet, url, nil))); err != nil {
		t.Errorf("%s: %v", url, err)
	}
}

func TestTransportPacesEachHost(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		u := newUpstream()
		first, second := u.fleet(b, allot.LeakyBucket(1, time.Second).WithQueue(10))
		get(t, first, "https://a.test/")
		get(t, second, "https://b.test/")
		get(t, second, "https://a.test:8443/")
		get(t, second, "https://A.test.:443/")
		get(t, first, "http://a.test/x")
		u.expect(t, "[0s 0s 0s 1s 2s]")
	})
}

func TestTransportReadsRetryAfter(t *testing.T) {
	for query, want := range map[string]string{
		"30":                            "30s",
		"99999999999999999999999":       "1h0m0s",
		"Sat,+01+Jan+2000+00:01:00+GMT": "1m0s",
		"Sat,+01+Jan+2000+05:00:20+GMT&Date=Sat,+01+Jan+2000+05:00:00+GMT": "20s",
		"Fri,+31+Dec+1999+00:00:00+GMT":                                    "0s",
		"0":                                                                "0s",
		"-5":                                                               "0s",
		"soon":                                                             "0s",
	} {
		synctest.Test(t, func(t *testing.T) {
			u := newUpstream()
			transport := &httplimit.Transport{Rule: localRule(t, allot.TokenBucket(9, time.Second)), Base: u}
			get(t, transport, "http://a.test/?Retry-After="+query)
			get(t, transport, "http://a.test/")
			u.expect(t, "[0s "+want+"]")
		})
	}
}

func TestTransportReadsOtherWaysOfAskingForAPause(t *testing.T) {
	const start = 946684800 // of virtual time, in Unix seconds
	for response, want := range map[string]string{
		"Retry-After=29.5":                    "29.5s",
		"Retry-After=0.3":                     "300ms",
		"Retry-After=NaN":                     "0s",
		"Retry-After=2000-01-01T00:00:40Z":    "40s",
		"Retry-After-Ms=1500":                 "1.5s",
		"Retry-After=5&X-RateLimit-Reset=60":  "5s",
		"Retry-After=no&X-RateLimit-Reset=60": "1m0s",

		"status=503&Retry-After=30": "30s",
		"status=403&Retry-After=30": "30s",
		"status=529&Retry-After=30": "30s",
		"status=202&Retry-After=30": "0s",
		"status=301&Retry-After=30": "0s",
		"status=413&Retry-After=30": "0s",

		"X-RateLimit-Reset=30":                                           "30s",
		fmt.Sprint("X-RateLimit-Reset=", start+30):                       "30s",
		fmt.Sprint("X-RateLimit-Reset=", start-30):                       "0s",
		fmt.Sprint("X-Rate-Limit-Reset=", start, "500"):                  "500ms",
		"X-RateLimit-Reset=2000-01-01T00:02Z":                            "2m0s",
		"X-RateLimit-Reset-After=2.5":                                    "2.5s",
		"RateLimit-Reset=30":                                             "30s",
		"X-RateLimit-Reset=1m30s":                                        "1m30s",
		"X-RateLimit-Reset=946702820&Date=Sat,+01+Jan+2000+05:00:00+GMT": "20s",

		`RateLimit="a"%3Br=0%3Bt=30`: "30s",
		`RateLimit="a"%3Ba=0%3Bw=30`: "30s",
		`RateLimit="day"%3Br=900%3Bt=999,"a"%3Br=0%3Bt=5&RateLimit=b%3Br=0%3Bt=9`: "9s",
		`RateLimit="day"%3Br=900%3Bt=999,+"a"%3B+r=2%3B+t=5`:                      "5s",
		"RateLimit=limit=100,+remaining=0,+reset=30":                              "30s",
		"RateLimit=((": "0s",

		"status=403&X-RateLimit-Remaining=0&X-RateLimit-Reset=30": "30s",
		"status=403&X-RateLimit-Remaining=7&X-RateLimit-Reset=30": "0s",
		"status=500&X-RateLimit-Reset=30":                         "0s",
		`status=503&RateLimit="a"%3Br=0%3Bt=30`:                   "30s",
		`status=503&RateLimit="a"%3Br=7%3Bt=30`:                   "0s",
	} {
		t.Run(response, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				u := newUpstream()
				transport := &httplimit.Transport{Rule: localRule(t, allot.TokenBucket(9, time.Second)), Base: u}
				get(t, transport, "http://a.test/?"+response)
				get(t, transport, "http://a.test/")
				u.expect(t, "[0s "+want+"]")
			})
		})
	}
}

func TestTransportReturnsARefusalWithinItsContext(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		transport := &httplimit.Transport{Rule: node.MustRule("out", allot.TokenBucket(9, time.Second)), Base: newUpstream()}
		get(t, transport, "http://b.test/")
		node.Delay(30 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		start := time.Now()
		must(transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test/?delay=430ms&Retry-After=30", nil))))
		expect.Equal(t, "being in time", time.Since(start) <= 500*time.Millisecond, true)
		time.Sleep(time.Second)
		expect.Equal(t, "the reason", must(transport.Rule.Peek(t.Context(), "a.test")).Reason, allot.Blocked)
	})
}

func TestTransportKeepsTheLongerBlock(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		u := newUpstream()
		first, second := u.fleet(b, allot.TokenBucket(9, time.Second))
		var wg sync.WaitGroup
		wg.Go(func() { get(t, first, "http://a.test/?delay=1s&Retry-After=30") })
		wg.Go(func() { get(t, second, "http://a.test/?delay=3s&Retry-After=2") })
		wg.Wait()
		get(t, second, "http://a.test/")
		u.expect(t, "[0s 0s 31s]")
	})
}

func TestTransportLengthensABlockOnAnExhaustedKey(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		u := newUpstream()
		first, second := u.fleet(b, allot.TokenBucket(2, time.Minute))
		var wg sync.WaitGroup
		wg.Go(func() { get(t, first, "http://a.test/?delay=1s&Retry-After=5") })
		wg.Go(func() { get(t, second, "http://a.test/?delay=2s&Retry-After=20") })
		wg.Wait()
		time.Sleep(10 * time.Second)
		expect.Equal(t, "the reason", must(first.Rule.Peek(t.Context(), "a.test")).Reason, allot.Blocked)
	})
}

func TestTransportRestoresABlockThatLostARace(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		u := newUpstream()
		first, second := u.fleet(b, allot.TokenBucket(9, time.Second))
		get(t, first, "http://a.test/?Retry-After=30")
		expect.Equal(t, "the rival's error", second.Rule.Block(t.Context(), "a.test", time.Second), nil)
		get(t, second, "http://a.test/")
		u.expect(t, "[0s 30s]")
	})
}

func TestTransportHoldsBackBookedRequests(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		u := newUpstream()
		first, second := u.fleet(b, allot.LeakyBucket(1, time.Second).WithQueue(10))
		var wg sync.WaitGroup
		wg.Go(func() { get(t, first, "http://a.test/?delay=500ms&Retry-After=30") })
		synctest.Wait()
		for range 3 {
			wg.Go(func() { get(t, second, "http://a.test/") })
		}
		wg.Wait()
		u.expect(t, "[0s 30.5s 31.5s 32.5s]")
	})
}

func TestTransportKeepsToRetryAfterWithoutRedis(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		node.Refuse()
		for _, limit := range []allot.Limit{allot.TokenBucket(900, time.Second), allot.Unlimited()} {
			rule := node.MustRule(limit.String(), limit)
			must(rule.Allow(t.Context(), "finds the outage"))
			u := newUpstream()
			transport := &httplimit.Transport{Rule: rule, Base: u, MaxBlock: 20 * time.Second}
			get(t, transport, "http://a.test/?Retry-After=30")
			expectTooLate(t, transport, "http://a.test/")
			get(t, transport, "http://b.test/")
			get(t, transport, "http://a.test/")
			u.expect(t, "[0s 0s 20s]")
		}
	})
}

type body struct {
	io.Reader
	closed bool
}

func (b *body) Close() error {
	b.closed = true
	return nil
}

// expectTooLate checks that a request with 10 s to spare fails at once, and has its body closed.
func expectTooLate(t *testing.T, transport http.RoundTripper, url string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	b := &body{Reader: strings.NewReader("text")}
	_, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodPost, url, b)))
	if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || !b.closed {
		t.Errorf("got %v, with the context at %v and the body closed: %v", err, ctx.Err(), b.closed)
	}
}

func TestTransportSharesRetryAfterThroughRedis(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		var requests atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Retry-After", "60")
			http.Error(w, "slow down", http.StatusTooManyRequests)
		}))
		defer server.Close()
		client := func() *http.Client {
			return &http.Client{Transport: &httplimit.Transport{Rule: b.Node().MustRule("out", allot.LeakyBucket(100, time.Second))}}
		}
		resp := must(client().Get(server.URL))
		defer resp.Body.Close()
		expect.Equal(t, "the body", string(must(io.ReadAll(resp.Body))), "slow down\n")
		expectTooLate(t, client().Transport, server.URL)
		expect.Equal(t, "the number of requests", requests.Load(), 1)
	})
}

func FuzzAnyRateLimitHeaderPausesWithinMaxBlock(f *testing.F) {
	for _, value := range []string{`"a";r=0;t=30`, "reset=1e999", "1e999", "-Inf", `%"a`, "@", "a=(1 2);t=3", "9999-01-01T00:00:00Z"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		synctest.Test(t, func(t *testing.T) {
			for _, name := range []string{"Retry-After", "RateLimit", "X-RateLimit-Reset"} {
				u := newUpstream()
				transport := &httplimit.Transport{Rule: localRule(t, allot.TokenBucket(9, time.Second)), Base: u, MaxBlock: time.Minute}
				get(t, transport, "http://a.test/?"+url.Values{name: {value}}.Encode())
				get(t, transport, "http://a.test/")
				expect.Equal(t, "keeping to MaxBlock", u.arrivals[1] <= time.Minute, true)
			}
		})
	})
}
