package main

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/testing/redistest"
)

// served is a running gateway, whose log can be read meanwhile.
type served struct {
	*exec.Cmd
	t            *testing.T
	url, logPath string
}

func startServing(t *testing.T, args ...string) *served {
	t.Helper()
	return startServingWith(t, nil, append(strings.Fields("--listen 127.0.0.1:0 --drain 0 --timeout 1s"), args...)...)
}

// startServingWith starts a gateway with some variables, and only the given flags.
func startServingWith(t *testing.T, variables []string, flags ...string) *served {
	t.Helper()
	args := append([]string{"serve"}, flags...)
	s := &served{t: t, Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(s.logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	s.Env, s.Stderr = append(os.Environ(), asCommand+"=1", redisVariable+"=", "GORACE=atexit_sleep_ms=0"), log
	s.Env = append(s.Env, variables...)
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	s.url = "http://" + s.awaitLog(`serving.*(127\.0\.0\.1:\d+)`)[1]
	return s
}

func (s *served) log() string {
	text, _ := os.ReadFile(s.logPath)
	return string(text)
}

func (s *served) awaitLog(pattern string) (match []string) {
	s.t.Helper()
	re := regexp.MustCompile(pattern)
	redistest.Await(s.t, pattern, func() bool { match = re.FindStringSubmatch(s.log()); return match != nil })
	return match
}

func (s *served) expect(path string, status int) {
	s.t.Helper()
	resp, err := http.Get(s.url + path)
	if err != nil {
		s.t.Fatal(err)
	}
	if resp.Body.Close(); resp.StatusCode != status {
		s.t.Errorf("%s: got %d, want %d\n%s", path, resp.StatusCode, status, s.log())
	}
}

func (s *served) terminate() {
	s.t.Helper()
	if err := s.Process.Signal(syscall.SIGTERM); err != nil {
		s.t.Fatal(err)
	}
	if err := s.Wait(); err != nil {
		s.t.Errorf("after SIGTERM: %v\n%s", err, s.log())
	}
}

func TestServeAloneWarnsAndReloads(t *testing.T) {
	path := writeFile(t, "rules: [{name: a, by: [ip], limit: 1/hour}]")
	s := startServing(t, "--rules", path)
	mustContain(t, s.log(), "without --redis", "without --trusted-proxies")
	s.expect("/check", 200)
	s.expect("/check", 429)
	s.expect("/healthz", 200)
	s.expect("/", 404)
	if err := os.Rename(writeFile(t, "rules: [{name: b, kind: concurrency, limit: 1}]"), path); err != nil {
		t.Fatal(err)
	}
	s.awaitLog("a concurrency rule .* rule=b")
	s.expect("/check", 200)
	s.terminate()
}

func TestServeRefusesAttributesThatItCanNeverHave(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: a, match: {paht: /login}, limit: 1/s}]":                         `:1: rule "a": paht: a gateway has only`,
		"rules: [{name: a, by: [client_ip], limit: 1/s}]":                               "client_ip: a gateway has only",
		"rules: [{name: a, kind: distinct, of: user, limit: 1/s}]":                      "user: a gateway has only",
		"rules: [{name: a, limit: 1/s, overrides: [{match: {plan: pro}, limit: 9/s}]}]": "plan: a gateway has only",
		"{rules: [], allow: {user: ''}}":                                                "allow: user: a gateway has only",
		"rules: [{name: a, cost: 'header:Content-Length', limit: 9/s}]":                 "header:content-length: proxies do not pass",
		"{rules: [], deny: {'header:Transfer-Encoding': chunked}}":                      "deny: header:transfer-encoding: proxies do not pass",
	} {
		_, stderr := start(t, "serve --listen 127.0.0.1:0 --rules", writeFile(t, text)).end(exitError)
		mustContain(t, stderr, want)
	}
}

func TestServeKeepsItsRulesWhenNewOnesNeedOtherAttributes(t *testing.T) {
	addr, path := redistest.Mini(t).Addr(), writeFile(t, "rules: [{name: a, limit: 9/s}]")
	s := startServing(t, "--rules", path, "--redis", addr)
	start(t, "rules push --redis", addr, writeFile(t, "rules: [{name: a, by: client_ip, limit: 0}]")).end(exitError)
	if err := os.Rename(writeFile(t, "rules: [{name: a, by: user, limit: 0}]"), path); err != nil {
		t.Fatal(err)
	}
	s.awaitLog("cannot be used.*client_ip: a gateway has only")
	s.awaitLog("cannot be used.*user: a gateway has only")
	s.expect("/check", 200)
	s.terminate()
}

func TestServeFollowsPushedRules(t *testing.T) {
	addr := redistest.Mini(t).Addr()
	s := startServing(t, "--rules", writeFile(t, "rules: [{name: a, limit: 9/s}]"), "--redis", addr, "--prefix", "edge")
	s.expect("/check", 200)
	start(t, "rules push --prefix edge --redis", addr, writeFile(t, "rules: [{name: a, limit: 0}]")).end(0)
	s.awaitLog("loaded new rules")
	s.expect("/check", 429)
	s.terminate()
}

func TestServeStartsWithAWrongPasswordAndHidesIt(t *testing.T) {
	server := redistest.Mini(t)
	server.RequireAuth("right")
	s := startServing(t, "--json", "--rules", writeFile(t, "rules: [{name: a, limit: 1000/s}]"), "--redis", "redis://:hunter2@"+server.Addr())
	s.expect("/check", 200)
	s.expect("/healthz", 200)
	s.terminate()
	mustContain(t, s.log(), `"msg":"allot: not ready"`, "WRONGPASS")
	if strings.Contains(s.log(), "hunter2") {
		t.Errorf("the password is in the log:\n%s", s.log())
	}
}

func TestServeNamesBadInput(t *testing.T) {
	path := writeFile(t, "rules: [{name: a, limit: 1/s}]")
	for flags, want := range map[string]string{
		"--rules=":                      "name a rules file",
		"--rules missing.yaml":          "missing.yaml",
		"--trusted-proxies 10.0.0.0/33": "not an address",
		"--trusted-proxies 0.0.0.0/0":   "every client",
		"--listen=":                     "--listen is empty",
		"--listen 8471":                 "missing port",
		"--drain -1s":                   "cannot be negative",
		"--timeout 0":                   "imeout",
		"--redis ftp://:hunter2@a":      "URL is not valid",
	} {
		_, stderr := start(t, "serve --listen 127.0.0.1:0 --rules", append([]string{path}, strings.Fields(flags)...)...).end(exitError)
		if !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "hunter2") {
			t.Errorf("%s printed %q; want one line with %q", flags, stderr, want)
		}
	}
}
