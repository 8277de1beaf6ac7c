package target_test

import (
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/internal/testing/redistest"
)

func open(t *testing.T, url string) *target.Target {
	t.Helper()
	redis, err := target.Open(t.Context(), url, "test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(redis.Close)
	return redis
}

func TestEmbeddedServerIsReachableAndPrefixesDiffer(t *testing.T) {
	embedded := open(t, "")
	outside := open(t, embedded.URL)
	if !embedded.Embedded() || outside.Embedded() {
		t.Errorf("Embedded = %t and %t, want true and false", embedded.Embedded(), outside.Embedded())
	}
	if embedded.Prefix == outside.Prefix {
		t.Errorf("two runs share the prefix %q", embedded.Prefix)
	}
}

func TestPasswordIsNeverShown(t *testing.T) {
	mini := redistest.Mini(t)
	mini.RequireAuth("7531")
	if name := open(t, "redis://:7531@"+mini.Addr()).Name; name != "Redis at "+mini.Addr() {
		t.Errorf("Name = %q, want only the address", name)
	}
	if _, err := target.Open(t.Context(), "redis://:secret@"+mini.Addr(), "test"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("wrong password: error %v, want one without it", err)
	}
	for _, start := range []string{"redis://:secret%zz@", "redis://:1/secret@", "redis://:1#secret@", "redis://:1?secret@", "http://:secret@"} {
		if _, err := target.Options(start + mini.Addr()); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: error %v, want one without the password", start, err)
		}
	}
}

func TestSkew(t *testing.T) {
	mini := redistest.Mini(t)
	if skew := open(t, mini.Addr()).Skew; skew != (target.Skew{}) {
		t.Errorf("one clock: skew %+v, want none", skew)
	}
	mini.SetTime(time.Now().Add(time.Hour))
	if skew := open(t, mini.Addr()).Skew; skew.Least < 59*time.Minute || skew.Most < skew.Least || skew.Most > 61*time.Minute {
		t.Errorf("an hour ahead: skew %+v", skew)
	}
}

func TestOptionsThatGoRedisPanicsOnAreErrors(t *testing.T) {
	const sentinel = "redis+sentinel://:secret@127.0.0.1:1?master_name=main&"
	for url, want := range map[string]string{
		sentinel + "route_randomly=true":                          "remove route_randomly",
		sentinel + "route_by_latency=1":                           "remove route_by_latency",
		sentinel + "replica_only=true":                            "remove replica_only",
		sentinel + "pipeline_pool_size=3000000000":                "pipeline_pool_size",
		"redis://:secret@127.0.0.1:1?pool_size=3000000000":        "pool_size",
		"redis://127.0.0.1:1?max_idle_conns=-3000000000":          "max_idle_conns",
		"redis+cluster://127.0.0.1:1?min_idle_conns=300000000000": "min_idle_conns",
	} {
		_, err := target.Client(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q and no password", url, err, want)
		}
	}
	client, err := target.Client(sentinel + "route_randomly=false&pool_size=50")
	if err != nil {
		t.Fatal(err)
	}
	client.Close()
}
