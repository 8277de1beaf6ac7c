package deploy

import (
	"strings"
	"testing"
)

// These tests follow the advice on CORS in docs/gateway.md.

const (
	originHeader = "Access-Control-Allow-Origin"
	origin       = "https://app.test"
)

// insertBefore adds a line to a configuration, ahead of the first that starts with a text.
func insertBefore(t *testing.T, config, start, line string) string {
	t.Helper()
	if !strings.Contains(config, start) {
		t.Fatalf("the configuration has no %q", start)
	}
	return strings.Replace(config, start, line+"\n"+start, 1)
}

// checkCORS checks that preflights are not charged, and that a browser may read every answer.
func (s *site) checkCORS(preflightStatus int) {
	expectReadable := func(status int, line string, headers ...string) {
		s.t.Helper()
		r := s.expect(status, "127.0.0.9", line, append(headers, "Origin", origin)...)
		if got := r.header.Values(originHeader); len(got) != 1 || got[0] != origin {
			s.t.Errorf("the %d for %s has %s: %q", status, line, originHeader, got)
		}
	}
	for range 3 {
		expectReadable(preflightStatus, "OPTIONS /socket", "Access-Control-Request-Method", "GET")
	}
	expectReadable(200, "GET /socket")
	expectReadable(429, "GET /socket")
	expectReadable(403, "GET /secret")
	expectReadable(400, "GET /keyed")
}

func TestCORSInNginx(t *testing.T) {
	binary, s := program(t, "nginx"), newSite(t)
	config := insertBefore(t, s.shipped("nginx/allot.conf"), "auth_request /_allot;", "if ($request_method = OPTIONS) { return 204; }")
	config = insertBefore(t, config, "add_header RateLimit ", "add_header "+originHeader+" "+origin+" always;")
	nginx := s.startNginx(binary, config)
	s.checkCORS(204)
	checkNginxLog(t, nginx)
}

func TestCORSInCaddy(t *testing.T) {
	binary, s := program(t, "caddy"), newSite(t)
	s.startCaddy(binary, insertBefore(t, s.shipped("caddy/Caddyfile"), "import allot",
		"header "+originHeader+" "+origin+"\n@preflight method OPTIONS\nrespond @preflight 204"))
	s.checkCORS(204)
}

func TestCORSInHAProxy(t *testing.T) {
	binary, s := program(t, "haproxy"), newSite(t)
	s.startHAProxy(binary, insertBefore(t, s.shipped("haproxy/haproxy.cfg"), "http-request lua.allot",
		"http-request return status 204 if METH_OPTIONS\nhttp-after-response set-header "+originHeader+" "+origin))
	s.checkCORS(204)
}

func TestCORSInTraefik(t *testing.T) {
	binary, s := program(t, "traefik"), newSite(t)
	routes := insertBefore(t, s.shipped("traefik/routes.yml"), "    allot-retry:",
		`    cors: {headers: {accessControlAllowOriginList: ["`+origin+`"], accessControlAllowMethods: [GET]}}`)
	s.startTraefik(binary, strings.ReplaceAll(routes, "no-size, allot]", "no-size, cors, allot]"))
	s.checkCORS(200)
}
