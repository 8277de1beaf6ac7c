package main

import (
	"encoding/json"
	"encoding/pem"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/top"
	"github.com/allot/allot/internal/testing/redistest"
)

// operateFleet starts a node on client, and runs every operator's command against url.
func operateFleet(t *testing.T, client redis.UniversalClient, url string, primaries int) {
	t.Helper()
	api := runNode(t, client, map[string]allot.Limit{"api": allot.TokenBucket(5, time.Hour)})["api"]
	allowed := func() bool {
		d, _ := api.Allow(t.Context(), "alice")
		return d.Allowed
	}
	allowed()
	flags := " --json --redis " + url
	if s := start(t, "inspect api alice"+flags).state(); !s.Allowed || s.Remaining != 4 {
		t.Errorf("inspect: got %+v; want 4 left", s)
	}
	if s := start(t, "block api alice --for 1h"+flags).state(); s.Reason != "blocked" || allowed() {
		t.Errorf("block: got %+v; want the node to deny the key", s)
	}
	if s := start(t, "reset api alice"+flags).state(); s.Remaining != 5 {
		t.Errorf("reset: got %+v; want 5 left", s)
	}
	redistest.Await(t, "the node to allow the key", allowed)

	var f top.Fleet
	redistest.Await(t, "top to show the rule", func() bool {
		stdout, _ := start(t, "top"+flags).end(0)
		return json.Unmarshal([]byte(stdout), &f) == nil && len(f.Rules) == 1
	})
	if len(f.Nodes) != 1 || len(f.Servers) != primaries || f.Servers[0].Memory == 0 || f.Servers[0].Micros == 0 {
		t.Errorf("top: got %+v; want one node and %d primaries", f, primaries)
	}
	stdout, _ := start(t, "top --redis "+url).end(0)
	mustContain(t, stdout, "1 node", "TokenBucket 5 per 1h")
	stdout, _ = start(t, "__complete inspect --redis "+url, "").end(0)
	mustContain(t, stdout, "api\n")
}

// grant runs the first n lines of the documented minimal ACL.
func grant(t *testing.T, server *redistest.Server, n int) {
	t.Helper()
	page, err := os.ReadFile("../../docs/failures.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, rest := range strings.Split(string(page), "\nACL SETUSER ")[1 : 1+n] {
		rights, _, _ := strings.Cut(rest, "\n")
		command := []any{"acl", "setuser"}
		for word := range strings.FieldsSeq(rights) {
			command = append(command, word)
		}
		server.Do(command...)
	}
}

func TestOperatingUnderTheMinimalACL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	grant(t, server, 1)
	operateFleet(t, server.Client(t), "redis://allot:PASSWORD@"+server.Addr, 1)
	if _, stderr := start(t, "top --redis redis://allot:hunter2@"+server.Addr).end(exitError); strings.Contains(stderr, "hunter2") || !strings.Contains(stderr, "WRONGPASS") {
		t.Errorf("a wrong password gave %q", stderr)
	}
}

func TestOperatingThroughSentinel(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	redistest.StartReplica(t, primary)
	sentinel := redistest.StartSentinel(t, "main", primary)
	operateFleet(t, primary.Client(t), "redis+sentinel://"+sentinel.Addr+"?master_name=main", 1)
}

func TestOperatingACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	for _, primary := range cluster.Primaries {
		grant(t, primary, 3)
	}
	url := "redis+cluster://allot:PASSWORD@" + cluster.Addrs()[1]
	operateFleet(t, cluster.Client(t), url, 3)

	cluster.Primaries[0].Freeze()
	stdout, _ := start(t, "top --redis "+url).end(0)
	mustContain(t, stdout, "1 of 3 away", "1 node")
}

func TestOperatingOverTLS(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE may not be read here")
	}
	server, addr, config := redistest.StartTLS(t)
	server.Do("config", "set", "tls-auth-clients", "no")
	_, stderr := start(t, "top --redis rediss://"+addr).end(exitError)
	mustContain(t, stderr, "certificate")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: config.Certificates[0].Certificate[0]})
	t.Setenv("SSL_CERT_FILE", writeFile(t, string(authority)))
	operateFleet(t, server.Client(t), "rediss://"+addr, 1)
}

func TestJSONIsInert(t *testing.T) {
	const key = "a\u009b\x7f\u202e\U000e0041é"
	s := start(t, "inspect --json --limit 5/s --redis "+redistest.Mini(t).Addr(), "api", key)
	if got := s.state().Key; got != key || !strings.Contains(s.stdout.String(), `a\u009b\u007f\u202e\udb40\udc41é`) {
		t.Errorf("got %q", &s.stdout)
	}
}
