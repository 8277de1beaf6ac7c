package gateway

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

// exchange is a check as a proxy writes it, with "|" between its lines, and the answer's
// status. That is followed by the real status, if the answer has one.
type exchange struct{ line, headers, want string }

func playOnWire(t *testing.T, proxies []string, exchanges []exchange) {
	t.Helper()
	addr, stop := serve(t, newGateway(t, io.Discard, http.NotFound, proxies...), 0)
	for _, e := range exchanges {
		conn, err := net.Dial("tcp", addr)
		expect.NoError(t, err)
		expect.NoError(t, conn.SetDeadline(time.Now().Add(readTimeout/2)))
		_, err = io.WriteString(conn, strings.ReplaceAll(e.line+" HTTP/1.1|"+e.headers+"||", "|", "\r\n"))
		expect.NoError(t, err)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		expect.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		expect.NoError(t, err)
		expect.NoError(t, conn.Close())
		got := strings.TrimSpace(resp.Status[:4] + resp.Header.Get(statusHeader))
		if got != e.want || strings.HasSuffix(got, "429") != (resp.Header.Get("Retry-After") != "") {
			t.Errorf("%v: got %s %v %s", e, got, resp.Header, body)
		}
	}
	expect.NoError(t, stop())
}

const (
	forgedForwarded = "|X-Forwarded-Uri: /|X-Forwarded-Method: GET|X-Forwarded-Host: open.test"
	forgedOriginal  = "|X-Original-URL: http://open.test/|X-Original-Method: GET|X-Real-IP: 192.0.2.99"
)

func TestEnvoysForm(t *testing.T) {
	const client = "Host: a.test|X-Forwarded-For: 192.0.2.1"
	playOnWire(t, []string{"127.0.0.1"}, []exchange{
		{"POST /check/login", client + "|Content-Length: 0", "200"},
		{"POST /check/login?a=b", client, "429"},
		{"GET /check/login", client, "200"},
		{"GET /check/", client, "200"},
		{"POST /check/login", "Host: a.test|X-Forwarded-For: 192.0.2.1, 192.0.2.2", "200"},
		{"POST /check/login", client + forgedForwarded + forgedOriginal, "429"},
		{"GET /check/", "Host: closed.test|X-Forwarded-For: 192.0.2.1" + forgedForwarded, "403"},

		{"GET /check/pages?page=1", client, "200"},
		{"GET /check/pages?page=1", client, "429"},
		{"GET /check/pages?page=2", client, "200"},

		// Odd paths reach the rules, and no other endpoint.
		{"POST /check//login", client, "429"},
		{"POST /check/a/../%6cogin", client, "429"},
		{"POST /check/../login", client, "429"},
		{"GET /check/../metrics", client, "200"},
		{"POST /check/../check", client + "|X-Forwarded-Uri: /login|X-Forwarded-Method: POST", "200"},

		// A body that never comes does not delay the answer.
		{"POST /check/login", client + "|Content-Length: 9", "429"},
		{"POST /check/", client + "|Content-Length: 9", "200"},
		{"POST /check/", client + "|Transfer-Encoding: chunked", "200"},
		{"POST /check/", client + "|Content-Length: 9|Expect: 100-continue", "200"},

		{"POST /check/login#a", client, "400"},
		{"POST /check/%zz", client, "400"},
		{"POST /check/login", "Host: a.test", "400"},
		{"POST /checklogin", client, "404"},
	})
}

func TestIngressNginxsForm(t *testing.T) {
	const ask, post = "GET /ingress-nginx", "Host: allot|X-Real-IP: 192.0.2.1|X-Original-Method: POST|X-Original-URL: "
	playOnWire(t, []string{"127.0.0.1"}, []exchange{
		{ask, post + "https://a.test/login", "200"},
		{ask, post + "http://a.test:8080//login?a=http://b/", "403 429"},
		{ask, post + "http:///login", "403 429"},
		{ask, post + "https://a.test/login|X-Forwarded-For: 192.0.2.2" + forgedForwarded, "403 429"},
		{ask, "Host: allot|X-Real-IP: 192.0.2.2|X-Original-Method: POST|X-Original-URL: https://a.test/login", "200"},
		{ask, post + "https://a.test/pages?page=1", "200"},
		{ask, post + "https://a.test/pages?page=2", "200"},
		{ask, post + "https://closed.test/", "403 403"},
		{ask + "?host=closed.test", post + "https://open.test/", "403 403"},

		{ask, post + "https://a.test:?/login", "403 400"},
		{ask, post + "https://a.test#/login", "403 400"},
		{ask, post + "/login", "403 400"},
		{ask, post + "https://a.test/" + forgedOriginal, "403 400"},
		{ask, "Host: allot|X-Original-Method: POST|X-Original-URL: https://a.test/|X-Forwarded-For: 192.0.2.1", "403 400"},
	})
}

func TestCheckTakesOneFormAtATime(t *testing.T) {
	const login = "Host: allot|X-Forwarded-For: 192.0.2.1|X-Forwarded-Method: POST|X-Forwarded-Uri: /login"
	const ingress = "Host: allot|X-Real-IP: 192.0.2.1|X-Original-Method: POST|X-Original-URL: https://a.test/login"
	playOnWire(t, []string{"127.0.0.1"}, []exchange{
		{"GET /check", login, "200"},
		{"GET /check?a=/", login + forgedOriginal, "429"},
		{"GET /check", ingress, "429"},
		{"GET /check", ingress + forgedForwarded + "|X-Forwarded-For: 192.0.2.1", "400"},
		{"GET /check", login, "429"},
	})
}

func TestEveryFormNeedsATrustedProxy(t *testing.T) {
	for _, proxies := range [][]string{nil, {"10.0.0.1"}} {
		playOnWire(t, proxies, []exchange{
			{"GET /check/a", "Host: a.test", "403"},
			{"GET /check/a", "Host: a.test|X-Forwarded-For: 192.0.2.1", "403"},
			{"GET /ingress-nginx", "Host: allot" + forgedOriginal, "403 403"},
		})
	}
}
