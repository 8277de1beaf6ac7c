package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

const roomyRules = "rules: [{name: a, limit: 1000/s}]"

func (s *served) readiness() (status int, body string) {
	s.t.Helper()
	resp, err := http.Get(s.url + "/readyz")
	expect.NoError(s.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.NoError(s.t, err)
	return resp.StatusCode, string(text)
}

func TestReadyzTellsAWrongSettingFromAnOutage(t *testing.T) {
	t.Parallel()
	plain := redistest.Start(t)
	locked := redistest.Start(t, "--requirepass", "right",
		"--user", "elsewhere", "on", ">hunter2", "~other:*", "+@all",
		"--user", "timeless", "on", ">hunter2", "~*", "+@all", "-time").Addr
	noAuth := redistest.Start(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "").Addr
	_, secure, _ := redistest.StartTLS(t)
	clustered := redistest.Start(t, "--cluster-enabled", "yes", "--requirepass", "right").Addr
	replica := redistest.StartReplica(t, plain).Addr
	sentinel := redistest.StartSentinel(t, "main", plain).Addr
	dead, frozen := redistest.Start(t), redistest.Start(t)
	dead.Kill()
	frozen.Freeze()

	cases := map[string]struct{ url, why string }{ // why is empty if the gateway is ready
		"all is well":               {plain.Addr, ""},
		"all is well with Sentinel": {"redis+sentinel://" + sentinel + "?master_name=main", ""},
		"eviction":                  {redistest.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru").Addr, ""},
		"dead":                      {dead.Addr, ""},
		"dead, with TLS":            {"rediss://" + dead.Addr, ""},
		"dead Sentinel":             {"redis+sentinel://" + dead.Addr + "?master_name=main", ""},
		"frozen":                    {frozen.Addr, ""},
		"frozen, with TLS":          {"rediss://" + frozen.Addr, ""},
		"a proxy with no backend":   {hangUp(t), ""},
		"demoted":                   {replica, ""},
		"out of memory":             {redistest.Start(t, "--maxmemory", "1").Addr, ""},
		"cluster down":              {"redis+cluster://:right@" + clustered, ""},

		"no password":               {locked, "NOAUTH"},
		"wrong password":            {"redis://:hunter2@" + locked, "WRONGPASS"},
		"wrong cluster password":    {"redis+cluster://:hunter2@" + clustered, "WRONGPASS"},
		"no AUTH command":           {"redis://:hunter2@" + noAuth, "unknown command"},
		"ACL for other keys":        {"redis://elsewhere:hunter2@" + locked, "check the ACL"},
		"ACL without TIME":          {"redis://timeless:hunter2@" + locked, "check the ACL"},
		"no such database":          {plain.Addr + "/99", "DB index"},
		"TLS is missing":            {"redis://:hunter2@" + secure, "expects TLS"},
		"TLS is not offered":        {"rediss://:hunter2@" + locked, "TLS"},
		"unknown certificate":       {"rediss://" + secure, "certificate"},
		"plain client of a cluster": {redistest.StartCluster(t).Addrs()[0], "redis+cluster://"},
		"plain client of Sentinel":  {sentinel, "kind of server"},
		"cluster client of a plain": {"redis+cluster://" + plain.Addr, "kind of server"},
		"Sentinel client of plain":  {"redis+sentinel://" + plain.Addr + "?master_name=main", "kind of server"},
		"unknown master":            {"redis+sentinel://" + sentinel + "?master_name=other", "master_name"},
	}
	rules := writeFile(t, roomyRules)
	var running sync.WaitGroup // the cases mostly wait, so they need no core each
	defer running.Wait()
	for name, c := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := startServing(t, "--rules", rules, "--redis", c.url)
				if c.why != "" {
					s.awaitLog("not ready") // on a busy machine the first probe may time out
				}
				status, body := s.readiness()
				if ready := status == http.StatusOK; ready != (c.why == "") || !strings.Contains(body, c.why) {
					t.Errorf("got %d %s; want %q\n%s", status, body, c.why, s.log())
				}
				s.expect("/healthz", 200)
				s.expect("/check", 200)
				s.terminate()
				if shown := body + s.log(); strings.Contains(shown, "hunter2") {
					t.Errorf("the password shows in:\n%s", shown)
				}
			})
		})
	}
}

// hangUp returns an address that closes each connection at once.
func hangUp(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conn.Close()
		}
	}()
	return l.Addr().String()
}

func TestAPasswordIsMendedAndRotatedUnderARunningGateway(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "allot", "on", ">first-secret", "~*", "&*", "+@all")
	file := writeFile(t, "wrong-secret\n")
	s := startServing(t, "--rules", writeFile(t, roomyRules), "--redis", "redis://allot@"+server.Addr, "--redis-password-file", file)
	s.expect("/readyz", 503)

	expect.NoError(t, os.WriteFile(file, []byte("first-secret\n"), 0o600))
	s.awaitLog("allot: ready")
	s.awaitLog("Redis is back")
	s.expect("/readyz", 200)

	server.Do("ACL", "SETUSER", "allot", "resetpass", ">second-secret")
	server.Do("CLIENT", "KILL", "USER", "allot")
	s.awaitLog("(?s)Redis is back.*Redis is away")
	s.expect("/readyz", 200)
	s.expect("/check", 200)

	expect.NoError(t, os.WriteFile(file, []byte("\ufeffsecond-secret\r\n"), 0o600))
	redistest.Await(t, "a new connection", func() bool { return strings.Contains(server.Do("CLIENT", "LIST"), "user=allot") })
	s.terminate()
	if strings.Contains(s.log(), "-secret") {
		t.Errorf("a password is in the log:\n%s", s.log())
	}
}
