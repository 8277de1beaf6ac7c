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
