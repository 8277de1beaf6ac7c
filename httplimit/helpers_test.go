package httplimit_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/rules"
)

var (
	ok          = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	behindProxy = httplimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/8"))
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func local(tb testing.TB) *allot.Limiter {
	lim := must(allot.NewLocal())
	tb.Cleanup(func() { lim.Close() })
	return lim
}

func localRule(tb testing.TB, limit allot.Limit) *allot.Rule {
	return must(local(tb).Rule("api", limit))
}

func load(lim *allot.Limiter, text string) *rules.Set {
	return must(rules.New(lim, must(rules.Parse("rules.yaml", []byte(text)))))
}

// site is one or more servers on loopback, which take requests in turn.
type site struct {
	t     *testing.T
	addrs []net.Addr
	turn  int
}

func serve(t *testing.T, handlers ...http.Handler) *site {
	s := &site{t: t}
	for _, h := range handlers {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		s.addrs = append(s.addrs, server.Listener.Addr())
	}
	return s
}

// expect sends a request such as "GET /", byte for byte and from a new port, and checks
// the status. It returns the response's header and body.
func (s *site) expect(status int, request string, headers ...string) (http.Header, string) {
	s.t.Helper()
	addr := s.addrs[s.turn%len(s.addrs)]
	s.turn++
	conn := must(net.Dial(addr.Network(), addr.String()))
	defer conn.Close()
	fmt.Fprintf(conn, "%s HTTP/1.0\r\n%s\r\n\r\n", request, strings.Join(append(headers, "Connection: close"), "\r\n"))
	resp := must(http.ReadResponse(bufio.NewReader(conn), nil))
	body := string(must(io.ReadAll(resp.Body)))
	if resp.StatusCode != status {
		s.t.Errorf("%s %q: status %d, want %d; body %s", request, headers, resp.StatusCode, status, body)
	}
	return resp.Header, body
}

// record calls a handler without a network, as tests on virtual time must.
func record(h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}
