package gateway

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/rules"
)

const testRules = `
deny: [{host: closed.test}]
rules:
  - {name: login, match: {path: /login, method: POST}, by: [ip], limit: 1/hour}
  - {name: direct, match: {path: /check}, by: [ip], limit: 1/hour}
  - {name: pages, match: {path: /pages}, by: [query:page], missing: reject, limit: 1/hour}
  - {name: slots, match: {path: /slots}, kind: concurrency, limit: 1}
`

func newGateway(t *testing.T, log io.Writer, metrics http.HandlerFunc, proxies ...string) *Gateway {
	lim, err := allot.NewLocal()
	expect.NoError(t, err)
	t.Cleanup(func() { lim.Close() })
	config, err := rules.Parse("rules", []byte(testRules))
	expect.NoError(t, err)
	set, err := rules.New(lim, config)
	expect.NoError(t, err)
	networks, err := ParseProxies(proxies)
	expect.NoError(t, err)
	return New(set, networks, metrics, slog.New(slog.NewTextHandler(log, nil)))
}

// step is a check from peer, with X-Forwarded-* headers such as "For=a Uri=/".
type step struct {
	peer, forwarded string
	status          int
}

func play(t *testing.T, g *Gateway, steps []step) {
	t.Helper()
	for _, s := range steps {
		r, w := httptest.NewRequest(http.MethodGet, "/check", nil), httptest.NewRecorder()
		r.RemoteAddr = net.JoinHostPort(s.peer, "1234")
		for pair := range strings.FieldsSeq(s.forwarded) {
			name, value, _ := strings.Cut(pair, "=")
			r.Header.Add("X-Forwarded-"+name, value)
		}
		if g.ServeHTTP(w, r); w.Code != s.status {
			t.Errorf("%v: got %d %s", s, w.Code, w.Body)
		}
	}
}

func TestOnlyTrustedProxiesAreBelieved(t *testing.T) {
	var log strings.Builder
	play(t, newGateway(t, &log, http.NotFound, "10.0.0.0/8", " ::1", "::ffff:172.16.0.1"), []step{
		{"192.0.2.9", "For=192.0.2.1 Method=POST Uri=/login", 403},
		{"192.0.2.9", "", 403},
		{"10.0.0.1", "For=192.0.2.1 Method=POST Uri=/login", 200},
		{"::1", "For=192.0.2.1 Method=post Uri=//login?a", 429},
		{"172.16.0.1", "For=192.0.2.5,192.0.2.1,10.0.0.2 Method=POST Uri=/a/../%6cogin", 429},
		{"10.0.0.1", "For=192.0.2.2 Method=POST Uri=/login", 200},
		{"10.0.0.1", "For=192.0.2.1 Method=GET Uri=/login", 200},
		{"10.0.0.1", "For=192.0.2.1 Method=OPTIONS Uri=*", 200},
		{"10.0.0.1", "For=192.0.2.1 Method=GET Uri=/ Host=Closed.test:80", 403},
		{"10.0.0.1", "For=192.0.2.1 Method=GET Uri=/slots", 200},
		{"10.0.0.1", "For=192.0.2.1 Method=GET Uri=/slots", 200},

		{"10.0.0.1", "For=192.0.2.1 Method=POST Uri=/%zz?token=hunter2", 400},
		{"10.0.0.1", "For=192.0.2.1 Method=POST Uri=/login#a", 400},
		{"10.0.0.1", "For=192.0.2.1 Method=POST Uri=a:login", 400},
		{"10.0.0.1", "For=192.0.2.1 Method=POST Uri=/ Uri=/login", 400},
		{"10.0.0.1", "For=192.0.2.1 Method=POST", 400},
		{"10.0.0.1", "For=192.0.2.1 Uri=/login", 400},
		{"10.0.0.1", "Method=POST Uri=/login", 400},
	})
	if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "caller=192.0.2.9") || strings.Contains(text, "hunter2") {
		t.Errorf("want one line for each kind of refusal, without the URI:\n%s", text)
	}
}

func TestWithoutProxiesCallersAreClients(t *testing.T) {
	play(t, newGateway(t, io.Discard, http.NotFound), []step{
		{"127.0.0.1", "For=192.0.2.1", 403},
		{"127.0.0.1", "Uri=/login", 403},
		{"127.0.0.1", "", 200},
		{"127.0.0.1", "", 429},
		{"127.0.0.2", "", 200},
	})
}

// serve returns the gateway's address, and what stops it and waits for that.
func serve(t *testing.T, g *Gateway, notice time.Duration) (addr string, stop func() error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- g.Serve(ctx, l, notice) }()
	return l.Addr().String(), func() error { cancel(); return <-ended }
}

func status(url string) int {
	resp, err := http.Get(url)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestLargeAndSlowRequestsAreCutOff(t *testing.T) {
	t.Parallel()
	addr, stop := serve(t, newGateway(t, io.Discard, http.NotFound), 0)
	if got := status("http://" + addr + "/healthz?" + strings.Repeat("a", maxHeaderBytes+8192)); got != 431 {
		t.Errorf("a large request got %d", got)
	}
	var slow []net.Conn
	for _, start := range []string{"", "GET /check HTTP/1.1\r\n", "POST /check HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"} {
		conn, err := net.Dial("tcp", addr)
		expect.NoError(t, err)
		defer conn.Close()
		expect.NoError(t, conn.SetDeadline(time.Now().Add(3*readTimeout)))
		_, err = io.WriteString(conn, start)
		expect.NoError(t, err)
		slow = append(slow, conn)
	}
	for i, conn := range slow {
		if _, err := io.ReadAll(conn); err != nil {
			t.Errorf("slow client %d was not cut off: %v", i, err)
		}
	}
	expect.NoError(t, stop())
}

func TestDrainingGivesNoticeAndFinishesRequests(t *testing.T) {
	t.Parallel()
	entered, release := make(chan struct{}), make(chan struct{})
	addr, stop := serve(t, newGateway(t, io.Discard, func(http.ResponseWriter, *http.Request) { close(entered); <-release }), 2*time.Second)
	url, inProgress, stopped := "http://"+addr, make(chan int, 1), make(chan error, 1)
	go func() { inProgress <- status(url + "/metrics") }()
	<-entered
	go func() { stopped <- stop() }()

	redistest.Await(t, "/healthz to fail", func() bool { return status(url+"/healthz") == 503 })
	expect.Equal(t, "/readyz while draining", status(url+"/readyz"), 503)
	if got := status(url + "/check"); got != 200 {
		t.Errorf("a check during the notice got %d", got)
	}
	redistest.Await(t, "the port to close", func() bool { return status(url+"/healthz") == 0 })
	close(release)
	if got := <-inProgress; got != 200 {
		t.Errorf("the request in progress got %d", got)
	}
	expect.NoError(t, <-stopped)
}
