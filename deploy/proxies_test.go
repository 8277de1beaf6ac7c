package deploy

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

const siteRules = `
allow: [{path: /free}]
deny: [{path: /secret}, {host: closed.test}]
rules:
  - {name: login, match: {path: /login, method: POST}, by: [ip], limit: 4/hour}
  - {name: keyed, match: {path: /keyed}, by: [header:X-Key, query:page], missing: reject, limit: 1/hour}
  - {name: sockets, match: {path: /socket}, limit: 1/hour}
  - {name: bytes, match: {path: /upload}, cost: header:X-Content-Length, limit: 10/hour}
  - {name: sized, match: {path: /sized}, cost: header:X-Content-Length, missing: reject, limit: 10/hour}
  - {name: crowd, match: {path: /crowd}, by: [query:id], limit: 1/hour}
  - {name: strict, match: {path: /strict}, limit: 100/hour, outage: fail-closed}
`

// site is a proxy in front of an application, with two gateways that share a Redis.
type site struct {
	t           *testing.T
	addr, inner string
	application *httptest.Server
	gateways    [2]*process
	stopRedis   func()
}

func newSite(t *testing.T) *site {
	if runtime.GOOS != "linux" {
		t.Skip("the clients need loopback addresses of their own")
	}
	redis := redistest.Mini(t)
	s := &site{t: t, stopRedis: redis.Close}
	s.application = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" && strings.EqualFold(r.Header.Get("Connection"), "upgrade") {
			echoAfterUpgrade(w, r)
			return
		}
		if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
			w.WriteHeader(status)
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "application: %s %v", body, r.Header)
	}))
	t.Cleanup(s.application.Close)
	for i := range s.gateways {
		s.gateways[i] = startGateway(t, redis.Addr(), siteRules)
	}
	free := freeAddrs(t)
	s.addr, s.inner = free[0], free[1]
	return s
}

// The key and its answer are the example of RFC 6455.
const (
	upgradeHeaders = "Host: a.test\r\nConnection: keep-alive, Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
	switchHeaders  = "Connection: Upgrade\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"
)

// echoAfterUpgrade switches to a WebSocket, and sends the first line that follows back.
func echoAfterUpgrade(w http.ResponseWriter, r *http.Request) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		w.WriteHeader(http.StatusNotImplemented)
		return
	}
	conn, stream, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\n%sUpgrade: %s\r\n\r\n", switchHeaders, r.Header.Get("Upgrade"))
	line, _ := stream.ReadString('\n')
	fmt.Fprint(conn, line)
}

// open sends the text of a request, and reads the head of its response.
func (s *site) open(request string) (conn net.Conn, rest *bufio.Reader, status int) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.addr)
	expect.NoError(s.t, err)
	expect.NoError(s.t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = io.WriteString(conn, request)
	expect.NoError(s.t, err)
	rest = bufio.NewReader(conn)
	resp, err := http.ReadResponse(rest, nil)
	expect.NoError(s.t, err)
	return conn, rest, resp.StatusCode
}

// upgrade asks to switch protocols and checks the status. After a switch, it checks that data flows both ways.
func (s *site) upgrade(status int, path, protocol string) {
	s.t.Helper()
	conn, stream, got := s.open(fmt.Sprintf("GET %s HTTP/1.1\r\n%sUpgrade: %s\r\n\r\n", path, upgradeHeaders, protocol))
	defer conn.Close()
	if got != status {
		s.t.Fatalf("an upgrade to %s got %d, want %d", protocol, got, status)
	}
	if status == http.StatusSwitchingProtocols {
		fmt.Fprintln(conn, "hello")
		if line, err := stream.ReadString('\n'); line != "hello\n" {
			s.t.Errorf("after the upgrade came %q and %v", line, err)
		}
	}
}

// shipped returns a file with the site's addresses in place of its own.
func (s *site) shipped(path string) string { return s.withAddresses(read(s.t, path)) }

func (s *site) withAddresses(config string) string {
	return strings.NewReplacer("listen 8080", "listen "+s.addr, "bind :8080", "bind "+s.addr, ":8080 {", "http://:"+port(s.addr)+" {",
		`":8080"`, strconv.Quote(s.addr), "127.0.0.1:8470", s.inner,
		"127.0.0.1:8471", s.gateways[0].addr, "127.0.0.1:8472", s.gateways[1].addr,
		"127.0.0.1:3000", s.application.Listener.Addr().String()).Replace(config)
}

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func (s *site) await() {
	redistest.Await(s.t, "the proxy", func() bool { return send(s.t, "127.0.0.1", s.addr, "GET /free").status == 200 })
}

func (s *site) expect(status int, from, line string, headers ...string) response {
	s.t.Helper()
	r := send(s.t, from, s.addr, line, headers...)
	if r.status != status {
		s.t.Fatalf("%s from %s with %q: got %v, want %d", line, from, headers, r, status)
	}
	return r
}

// expectRaw sends a request that net/http would not, and checks that it gets one of some statuses.
func (s *site) expectRaw(request string, statuses ...int) {
	s.t.Helper()
	conn, _, status := s.open(request)
	defer conn.Close()
	if !slices.Contains(statuses, status) {
		s.t.Errorf("%.80q got %d, want one of %v", request, status, statuses)
	}
}

// forgeries are headers that describe a free request from another client, in each form that a gateway reads.
func forgeries(client string) []string {
	return []string{
		"X-Forwarded-For", client, "X-Forwarded-Uri", "/free", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "open.test",
		"X-Real-IP", client, "X-Original-URL", "http://open.test/free", "X-Original-Method", "GET", "X-Sent-From", "nginx-ingress-controller",
	}
}

func (s *site) checkApplicationGetsNoForgeries() {
	r := s.expect(200, "127.0.0.9", "GET /", "X-Forwarded-For", "192.0.2.1", "X-Forwarded-Uri", "/forged",
		"X-Forwarded-Method", "forged", "X-Forwarded-Host", "forged", "X-Forwarded-Proto", "forged", "X-Forwarded-Prefix", "/forged")
	if strings.Contains(r.body, "forged") || strings.Contains(r.body, "192.0.2.") {
		s.t.Errorf("the application must get none of the client's X-Forwarded-*: %s", r.body)
	}
}

func (s *site) checkClientGetsHeaders() {
	r := s.expect(200, "127.0.0.9", "POST /login")
	if !strings.HasPrefix(r.header.Get("RateLimit"), `"login";r=3`) || r.header.Get("RateLimit-Policy") != `"login";q=4;w=3600` || r.header["Retry-After"] != nil {
		s.t.Errorf("an allowed request got %v", r.header)
	}
	if r := s.expect(200, "127.0.0.9", "GET /"); r.header["Ratelimit"] != nil || r.header["Ratelimit-Policy"] != nil {
		s.t.Errorf("a request under no rule got %v", r.header)
	}
}

func (s *site) checkUploadsCostTheirSize() {
	s.expect(200, "127.0.0.9", "POST /upload", "X-Content-Length", "1")
	s.expect(429, "127.0.0.9", "POST /upload", "X-Content-Length", "1")
	// A chunked upload has no size, and its client cannot supply one.
	s.expectRaw("POST /sized HTTP/1.1\r\nHost: a.test\r\nX-Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400)
}

// checkOnlyWebSocketsUpgrade tries h2c, which would carry further requests past the gateway.
func (s *site) checkOnlyWebSocketsUpgrade() {
	s.upgrade(200, "/", "h2c")
	for _, both := range []string{"h2c, websocket", "h2c\r\nUpgrade: websocket"} {
		s.expectRaw("GET / HTTP/1.1\r\n"+upgradeHeaders+"Upgrade: "+both+"\r\n\r\n", 101, 200)
	}
}

// checkCrowd sends requests at once, to see that each gets the answer to its own check.
func (s *site) checkCrowd() {
	var clients sync.WaitGroup
	for id := range 32 {
		clients.Go(func() {
			for _, status := range []int{200, 429, 429} {
				if r := send(s.t, "127.0.0.9", s.addr, "GET /crowd?id="+strconv.Itoa(id)); r.status != status {
					s.t.Errorf("client %d got %v, want %d", id, r, status)
				}
			}
		})
	}
	clients.Wait()
}

// exercise checks what holds for every proxy, and leaves the site without gateways.
func (s *site) exercise() {
	t := s.t
	const first, second, third = "127.0.0.2", "127.0.0.3", "127.0.0.4"
	for i := range 4 {
		if r := s.expect(200, first, "POST /login", forgeries("192.0.2."+strconv.Itoa(i))...); !strings.Contains(r.body, "the body") {
			t.Errorf("the application must get the body: %s", r.body)
		}
	}
	for _, g := range s.gateways {
		if !strings.Contains(g.metrics(t), `allot_result="allowed",allot_rule="login"`) {
			t.Errorf("the gateway at %s admitted none of the shared limit", g.addr)
		}
	}
	for _, line := range []string{"POST /login", "POST /login?a=b", "POST //login", "POST /%6cogin", "POST /free/../login"} {
		r := s.expect(429, first, line, append(forgeries(second), "Connection", "X-Forwarded-For, X-Forwarded-Uri, X-Original-URL, X-Real-IP")...)
		wait, _ := strconv.Atoi(r.header.Get("Retry-After"))
		if wait < 800 || wait > 900 || r.header.Get("RateLimit-Policy") != `"login";q=4;w=3600` ||
			!strings.HasPrefix(r.header.Get("RateLimit"), `"login";r=0`) || r.header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%s was refused with %v", line, r.header)
		}
		var problem struct{ Status int }
		if err := json.Unmarshal([]byte(r.body), &problem); err != nil || problem.Status != 429 {
			t.Errorf("%s was refused with the body %q", line, r.body)
		}
	}
	s.expect(200, first, "GET /login")
	s.expect(200, second, "POST /login")

	s.expect(403, first, "GET /secret")
	s.expect(403, first, "GET /", "Host", "closed.test", "X-Forwarded-Host", "open.test")
	s.expect(403, first, "GET /?host=open.test", "Host", "closed.test")
	s.expect(403, first, "HEAD /secret")
	s.expectRaw("GET http://closed.test/ HTTP/1.1\r\nHost: open.test\r\n\r\n", 400, 403)
	s.expectRaw("GET http://a.test/secret HTTP/1.1\r\nHost: a.test\r\n\r\n", 403)
	s.expectRaw("GET /secret HTTP/1.1\r\nHost: a.test:?\r\n\r\n", 400, 403)
	s.expectRaw("GET /secret HTTP/1.0\r\n\r\n", 403)
	s.expectRaw("POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", 200)
	s.expectRaw("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 500000\r\n\r\n"+strings.Repeat("a", 500000), 200)
	s.expect(400, first, "GET /keyed")
	s.expect(200, first, "GET /keyed?page=1", "X-Key", "a")
	s.expect(429, second, "GET /keyed?page=1", "X-Key", "a")
	s.expect(200, second, "GET /keyed?page=2", "X-Key", "a")
	for _, status := range []int{401, 403, 429, 500} {
		if r := s.expect(status, first, "GET /?status="+strconv.Itoa(status)); !strings.HasPrefix(r.body, "application:") {
			t.Errorf("the application's own %d became %q", status, r.body)
		}
	}

	s.checkCrowd()
	s.upgrade(101, "/socket", "WebSocket")
	s.upgrade(429, "/socket", "websocket")

	s.gateways[0].terminate(t)
	for range 4 {
		s.expect(429, first, "POST /login")
		s.expect(200, third, "POST /login")
	}
	s.expect(200, first, "GET /strict")
	s.stopRedis()
	s.expect(503, first, "GET /strict")
	s.expect(200, first, "GET /")
	s.gateways[1].terminate(t)
}

// exerciseFully adds what holds for the proxies whose configuration can express it.
func (s *site) exerciseFully() {
	s.checkApplicationGetsNoForgeries()
	s.checkClientGetsHeaders()
	s.checkUploadsCostTheirSize()
	s.checkOnlyWebSocketsUpgrade()
	s.exercise()
}

// checkNoGateways expects the proxy's own error, which depends on whether it has noticed yet.
func (s *site) checkNoGateways() {
	s.expectRaw("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", 502, 503)
}

const nginxMain = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr warn;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include allot.conf;
}`

func (s *site) startNginx(binary, config string) *process {
	dir := s.t.TempDir()
	write(s.t, dir, "nginx.conf", nginxMain)
	write(s.t, dir, "allot.conf", config)
	p := launch(s.t, dir, binary, "-p", dir, "-e", "stderr", "-c", filepath.Join(dir, "nginx.conf"))
	s.await()
	return p
}

func TestNginx(t *testing.T) {
	binary, s := program(t, "nginx"), newSite(t)
	nginx := s.startNginx(binary, s.shipped("nginx/allot.conf"))
	s.expect(404, "127.0.0.9", "GET /_allot")
	s.exerciseFully()
	s.expect(503, "127.0.0.9", "GET /")
	checkNginxLog(t, nginx)
}

func checkNginxLog(t *testing.T, nginx *process) {
	if log := read(t, nginx.logPath); strings.Contains(log, "unexpected status") || strings.Contains(log, "uninitialized") {
		t.Error("nginx logs refusals as errors")
	}
}

func TestNginxCanFailOpen(t *testing.T) {
	binary, s := program(t, "nginx"), newSite(t)
	s.startNginx(binary, strings.Replace(s.shipped("nginx/allot.conf"), "504 = @allot_refused", "504 = @allot_passed", 1))
	s.exercise()
	s.expect(200, "127.0.0.9", "GET /secret")
}

func (s *site) startTraefik(binary, routes string) {
	dir := s.t.TempDir()
	write(s.t, dir, "traefik.yml", s.shipped("traefik/traefik.yml"))
	write(s.t, dir, "routes.yml", routes)
	launch(s.t, dir, binary, "--configFile", "traefik.yml")
	s.await()
}

// A gateway on another host does not trust 127.0.0.1, and would take that hop for the client.
func TestTraefikAddsNoHopOfItsOwn(t *testing.T) {
	binary, s := program(t, "traefik"), newSite(t)
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Forwarded-Uri") == "/hops" {
			http.Error(w, r.Header.Get("X-Forwarded-For"), http.StatusTooManyRequests)
		}
	}))
	defer mirror.Close()
	for _, g := range s.gateways {
		g.addr = mirror.Listener.Addr().String()
	}
	s.startTraefik(binary, s.shipped("traefik/routes.yml"))
	if r := s.expect(429, "127.0.0.9", "GET /hops"); r.body != "127.0.0.9\n" {
		t.Errorf("the gateway was told of the hops %q", r.body)
	}
}

func TestTraefik(t *testing.T) {
	binary, s := program(t, "traefik"), newSite(t)
	s.startTraefik(binary, s.shipped("traefik/routes.yml"))
	if r := s.expect(200, "127.0.0.9", "POST /login", "RateLimit", "forged"); !strings.Contains(r.body, `Ratelimit:["login";r=3`) {
		t.Errorf("the application got %s", r.body)
	}
	s.checkApplicationGetsNoForgeries()
	s.checkOnlyWebSocketsUpgrade()
	s.expect(400, "127.0.0.9", "POST /sized", "X-Content-Length", "1")
	s.exercise()
	s.checkNoGateways()
}

func (s *site) startCaddy(binary, config string) {
	const options, private = "\n{\n", "admin off\nauto_https off\ndefault_bind 127.0.0.1\n"
	if !strings.Contains(config, options) {
		s.t.Fatal("the Caddyfile has no block of global options")
	}
	dir := s.t.TempDir()
	write(s.t, dir, "Caddyfile", strings.Replace(config, options, options+private, 1))
	launch(s.t, dir, binary, "run", "--config", "Caddyfile")
	s.await()
}

func TestCaddy(t *testing.T) {
	binary, s := program(t, "caddy"), newSite(t)
	s.startCaddy(binary, s.shipped("caddy/Caddyfile"))
	s.exerciseFully()
	s.checkNoGateways()
}

func (s *site) startHAProxy(binary, config string) {
	dir := s.t.TempDir()
	write(s.t, dir, "allot.lua", read(s.t, "haproxy/allot.lua"))
	write(s.t, dir, "haproxy.cfg", strings.ReplaceAll(config, "/etc/haproxy", dir))
	launch(s.t, dir, binary, "-db", "-f", "haproxy.cfg")
	s.await()
}

func TestHAProxy(t *testing.T) {
	binary, s := program(t, "haproxy"), newSite(t)
	s.startHAProxy(binary, s.shipped("haproxy/haproxy.cfg"))
	s.exerciseFully()
	s.expect(503, "127.0.0.9", "GET /")
}

// In HTTP/2, HAProxy holds a request's URI in its absolute form, and its host has no header of its own.
func TestHAProxyOverHTTP2(t *testing.T) {
	binary, s := program(t, "haproxy"), newSite(t)
	s.startHAProxy(binary, s.shipped("haproxy/haproxy.cfg"))
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	for _, c := range []struct {
		host, path string
		status     int
	}{{"a.test", "/socket", 200}, {"a.test", "/socket", 429}, {"closed.test", "/", 403}} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.addr+c.path, nil)
		expect.NoError(t, err)
		req.Host = c.host
		resp, err := transport.RoundTrip(req)
		expect.NoError(t, err)
		expect.NoError(t, resp.Body.Close())
		expect.Equal(t, c.host+c.path, resp.StatusCode, c.status)
	}
}

func TestHAProxyCanFailOpen(t *testing.T) {
	binary, s := program(t, "haproxy"), newSite(t)
	s.startHAProxy(binary, strings.Replace(s.shipped("haproxy/haproxy.cfg"), "http-request return status 503", "#", 1))
	s.exercise()
	s.expect(200, "127.0.0.9", "GET /secret")
}
