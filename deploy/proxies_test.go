package deploy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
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

// echoAfterUpgrade switches protocols, and sends the first line that follows back.
func echoAfterUpgrade(w http.ResponseWriter, r *http.Request) {
	conn, stream, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	line, _ := stream.ReadString('\n')
	fmt.Fprint(conn, line)
}

// upgrade asks to switch protocols and checks the status. After a switch, it checks that data flows both ways.
func (s *site) upgrade(status int, path, protocol string) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.addr)
	expect.NoError(s.t, err)
	defer conn.Close()
	expect.NoError(s.t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: a.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: %s\r\n\r\n", path, protocol)
	stream := bufio.NewReader(conn)
	resp, err := http.ReadResponse(stream, nil)
	expect.NoError(s.t, err)
	if resp.StatusCode != status {
		s.t.Fatalf("an upgrade to %s got %d, want %d", protocol, resp.StatusCode, status)
	}
	if status == http.StatusSwitchingProtocols {
		fmt.Fprintln(conn, "hello")
		if line, err := stream.ReadString('\n'); line != "hello\n" {
			s.t.Errorf("after the upgrade came %q and %v", line, err)
		}
	}
}

// shipped returns a file with the site's addresses in place of its own.
func (s *site) shipped(path string) string {
	return strings.NewReplacer("listen 8080", "listen "+s.addr, `":8080"`, strconv.Quote(s.addr), "127.0.0.1:8470", s.inner,
		"127.0.0.1:8471", s.gateways[0].addr, "127.0.0.1:8472", s.gateways[1].addr,
		"127.0.0.1:3000", s.application.Listener.Addr().String()).Replace(read(s.t, path))
}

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

// exercise checks what holds for every proxy, and leaves the site without gateways.
func (s *site) exercise() {
	t := s.t
	const first, second, third = "127.0.0.2", "127.0.0.3", "127.0.0.4"
	for i := range 4 {
		r := s.expect(200, first, "POST /login", "X-Forwarded-For", "192.0.2."+strconv.Itoa(i), "X-Forwarded-Uri", "/forged",
			"X-Forwarded-Method", "forged", "X-Forwarded-Host", "forged", "X-Forwarded-Proto", "forged", "X-Forwarded-Prefix", "/forged")
		if !strings.Contains(r.body, "the body") || strings.Contains(r.body, "forged") || strings.Contains(r.body, "192.0.2.") {
			t.Errorf("the application must get the body, and none of the client's X-Forwarded-*: %s", r.body)
		}
	}
	for _, g := range s.gateways {
		if !strings.Contains(g.metrics(t), `allot_result="allowed",allot_rule="login"`) {
			t.Errorf("the gateway at %s admitted none of the shared limit", g.addr)
		}
	}
	for _, line := range []string{"POST /login", "POST /login?a=b", "POST //login", "POST /%6cogin", "POST /free/../login"} {
		r := s.expect(429, first, line, "X-Forwarded-Uri", "/free", "X-Forwarded-For", second, "Connection", "X-Forwarded-For, X-Forwarded-Uri")
		wait, _ := strconv.Atoi(r.header.Get("Retry-After"))
		if wait < 800 || wait > 900 || r.header.Get("RateLimit-Policy") != `"login";q=4;w=3600` ||
			!strings.HasPrefix(r.header.Get("RateLimit"), `"login";r=0`) || r.header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%s was refused with %v", line, r.header)
		}
	}
	s.expect(200, first, "GET /login")
	s.expect(200, second, "POST /login")

	s.expect(403, first, "GET /secret")
	s.expect(403, first, "GET /", "Host", "closed.test", "X-Forwarded-Host", "open.test")
	s.expect(400, first, "GET /keyed")
	s.expect(200, first, "GET /keyed?page=1", "X-Key", "a")
	s.expect(429, second, "GET /keyed?page=1", "X-Key", "a")
	s.expect(200, second, "GET /keyed?page=2", "X-Key", "a")
	for _, status := range []int{401, 403, 429, 500} {
		if r := s.expect(status, first, "GET /?status="+strconv.Itoa(status)); !strings.HasPrefix(r.body, "application:") {
			t.Errorf("the application's own %d became %q", status, r.body)
		}
	}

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
	if r := s.expect(200, "127.0.0.9", "POST /login"); !strings.HasPrefix(r.header.Get("RateLimit"), `"login";r=3`) || r.header["Retry-After"] != nil {
		t.Errorf("an allowed request got %v", r.header)
	}
	s.expect(404, "127.0.0.9", "GET /_allot")
	s.upgrade(200, "/", "h2c") // which would carry further requests past the gateway
	s.expect(200, "127.0.0.9", "POST /upload", "X-Content-Length", "1")
	s.expect(429, "127.0.0.9", "POST /upload", "X-Content-Length", "1")
	s.exercise()
	s.expect(503, "127.0.0.9", "GET /")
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

func (s *site) startTraefik(binary string) {
	dir := s.t.TempDir()
	write(s.t, dir, "traefik.yml", s.shipped("traefik/traefik.yml"))
	write(s.t, dir, "routes.yml", s.shipped("traefik/routes.yml"))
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
	s.startTraefik(binary)
	if r := s.expect(429, "127.0.0.9", "GET /hops"); r.body != "127.0.0.9\n" {
		t.Errorf("the gateway was told of the hops %q", r.body)
	}
}

func TestTraefik(t *testing.T) {
	binary, s := program(t, "traefik"), newSite(t)
	s.startTraefik(binary)
	if r := s.expect(200, "127.0.0.9", "POST /login", "RateLimit", "forged"); !strings.Contains(r.body, `Ratelimit:["login";r=3`) {
		t.Errorf("the application got %s", r.body)
	}
	s.exercise()
	if r := send(t, "127.0.0.9", s.addr, "GET /"); r.status != 502 && r.status != 503 {
		t.Errorf("without gateways: got %v, want 502 or 503", r)
	}
}
