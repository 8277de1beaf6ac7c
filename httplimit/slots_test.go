package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func costInPath(r *http.Request) int64 { return must(strconv.ParseInt(r.URL.Path[1:], 10, 64)) }

func TestTransportCharges(t *testing.T) {
	for name, slots := range map[string]bool{"alone": false, "with slots": true} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				n, u := b.Node(), newUpstream()
				transport := &httplimit.Transport{Rule: n.MustRule("out", allot.TokenBucket(10, time.Second)), Cost: costInPath, Base: u}
				if slots {
					transport.Concurrency = n.MustRule("slots", allot.Concurrency(2))
				}
				for _, path := range []string{"10", "0", "5", "0?Retry-After=3", "0"} {
					get(t, transport, "http://api/"+path)
				}
				u.expect(t, "[0s 0s 500ms 500ms 3.5s]")
				_, err := transport.RoundTrip(must(http.NewRequest(http.MethodGet, "http://api/-1", nil)))
				expect.ErrorIs(t, err, allot.ErrCost)
			})
		})
	}
}

func TestTransportWaitsForASlot(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		paces, slots, u := testbed.Rules(nodes, "out", allot.Unlimited()), testbed.Rules(nodes, "slots", allot.Concurrency(2)), newUpstream()
		var callers sync.WaitGroup
		for i := range 5 {
			transport := &httplimit.Transport{Rule: paces[i%len(paces)], Concurrency: slots[i%len(slots)], Base: u}
			callers.Go(func() { get(t, transport, "http://api/?delay=1300ms") })
			synctest.Wait()
		}
		callers.Wait()
		u.expect(t, "[0s 0s 1.3s 1.3s 2.6s]")
	})
}

func TestTransportHoldsASlotWhileTheBodyIsOpen(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/stream":
			fmt.Fprint(w, "first")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case "/echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		case "/fail":
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, "all")
		}
	}))
	defer server.Close()
	lim := local(t)
	slots := must(lim.Rule("slots", allot.Concurrency(1)))
	transport := &httplimit.Transport{Rule: must(lim.Rule("out", allot.Unlimited())), Concurrency: slots, Base: server.Client().Transport}
	send := func(path string) (*http.Response, error) {
		return transport.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)))
	}
	free := func(when string, want int64) {
		t.Helper()
		expect.Equal(t, "free slots "+when, must(slots.Peek(context.Background(), server.Listener.Addr().String())).Remaining, want)
	}

	body := must(send("/stream")).Body
	must(io.ReadFull(body, make([]byte, 5)))
	free("in a stream", 0)
	body.Close()
	free("after Close", 1)

	must(io.ReadAll(must(send("/")).Body))
	free("at the end of a body", 1)

	conn := must(send("/echo")).Body.(interface {
		io.ReadWriteCloser
		CloseWrite() error
	})
	defer conn.Close()
	fmt.Fprint(conn, "hello")
	free("in an upgraded connection", 0)
	expect.NoError(t, conn.CloseWrite())
	expect.Equal(t, "echo", string(must(io.ReadAll(conn))), "hello")

	if _, err := send("/fail"); err == nil {
		t.Error("a request that the server aborted got a response")
	}
	free("after a failure", 1)

	transport = &httplimit.Transport{Rule: slots, Concurrency: must(lim.Rule("rate", allot.TokenBucket(1, time.Second)))}
	_, err := send("/")
	expect.ErrorIs(t, err, allot.ErrKind)
}
