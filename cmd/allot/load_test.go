package main

import (
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/allot/allot/cmd/allot/internal/report"
	"github.com/allot/allot/internal/testing/redistest"
)

// patient starts a load whose decisions do not fall back on a slow machine.
const patient = "load --timeout 10s "

func (s *session) report() (r report.Report) {
	s.t.Helper()
	stdout, _ := s.end(0)
	if err := json.Unmarshal([]byte(stdout), &r); err != nil {
		s.t.Fatalf("%v in %s", err, stdout)
	}
	return r
}

// awaitLoad returns once a request for the first key has reached Redis.
func awaitLoad(t *testing.T, redis *miniredis.Miniredis) {
	t.Helper()
	for began := time.Now(); !strings.Contains(strings.Join(redis.Keys(), " "), "key-0"); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			t.Fatal("the load never started")
		}
	}
}

func TestEveryKindKeepsItsLimit(t *testing.T) {
	t.Parallel()
	// Windows are so long that an edge will hardly fall within the run.
	admits := map[string]int64{
		"--kind token-bucket --limit 1/hour --burst 12": 12,
		"--kind token-bucket --limit 0/s":               0,
		"--kind leaky-bucket --limit 12/hour":           1,
		"--kind cooldown --limit 1/hour":                1,
		"--kind fixed-window --limit 12/week":           12,
		"--kind sliding-window --limit 12/hour":         12,
		"--kind calendar --limit 12/month --no-lease":   12,
		"--kind quota --limit 12 --cost 5":              2,
	}
	sessions := map[string]*session{}
	for flags := range admits {
		sessions[flags] = start(t, patient+"--json --nodes 2 --in-turn --shape even --rate 40 --duration 500ms "+flags)
	}
	for flags, want := range admits {
		r := sessions[flags].report()
		if r.Offered.Requests != 20 || r.Nodes[1].Offered.Requests != 10 || r.Admitted.Requests != want || r.Exact.Admitted.Requests != want || r.Excess.WithFallback != 0 {
			t.Errorf("%s: want %d of 20 admitted, got\n%v", flags, want, r)
		}
	}
}

func TestWithoutLeasesRedisDecidesEachAdmission(t *testing.T) {
	t.Parallel()
	r := start(t, patient+"--json --no-lease --weights 3,1 --in-turn --keys 5 --shape even --rate 200 --duration 200ms").report()
	const keys = 5 // takes of one key that are queued together share a call
	if r.Sources.Redis != 40 || r.Redis.Calls < keys || r.Nodes[0].Offered.Requests != 30 || len(r.Series.Offered) != 2 {
		t.Errorf("got\n%v", r)
	}
}

func TestAKilledNodesAdmissionsCount(t *testing.T) {
	t.Parallel()
	r := start(t, patient+"--json --nodes 2 --in-turn --shape even --rate 100 --duration 1200ms --kill-at 1s").report()
	killed, survivor := r.Nodes[0], r.Nodes[1]
	if killed.KilledAtSeconds != 1 || killed.Admitted.Requests == 0 || killed.Offered.Requests+r.Unanswered != 50 || survivor.Offered.Requests != 70 {
		t.Errorf("got\n%v", r)
	}
}

func TestATraceIsReplayed(t *testing.T) {
	t.Parallel()
	path := writeFile(t, "seconds,key,cost,note\n100,a,6\n110,b,6\n120,a,6\n130,a,11\n")
	stdout, stderr := start(t, patient+"--nodes 1 --limit 10/hour --speed 100 --trace", path).end(0)
	mustContain(t, stdout, "4 requests (29 tokens) for 2 keys in 0.3 s", "2 requests (12 tokens), 100.00% of exact", "0 over the limit")
	mustContain(t, stderr, `ignoring the columns ["note"]`)
}

func TestExcessFailsTheCommand(t *testing.T) {
	t.Parallel()
	redis := redistest.Mini(t)
	s := start(t, patient+"--nodes 1 --no-lease --limit 100/hour --cost 50 --shape even --rate 4 --duration 2s --redis", redis.Addr())
	awaitLoad(t, redis)
	for _, key := range redis.Keys() { // a Redis that loses its data voids the promise
		if strings.Contains(key, "key-0") {
			redis.Del(key)
		}
	}
	stdout, stderr := s.end(exitExcess)
	mustContain(t, stdout, `for the key "key-0"`)
	mustContain(t, stderr, errExcess.Error())
}

func TestInterruptEndsTheNodesAndCleansUp(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be sent an interrupt")
	}
	t.Parallel()
	redis := redistest.Mini(t)
	s := start(t, patient+"--nodes 2 --rate 20 --limit 10/hour --duration 1h --redis", redis.Addr())
	awaitLoad(t, redis)
	if err := s.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if stdout, _ := s.end(exitInterrupted); stdout != "" || len(redis.Keys()) > 0 {
		t.Errorf("it printed %q and left the keys %q", stdout, redis.Keys())
	}
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	t.Parallel()
	redis := redistest.Mini(t)
	redis.RequireAuth("sesame")
	good, wrong := "redis://:sesame@"+redis.Addr(), "redis://:sesame2@"+redis.Addr()
	for line, status := range map[string]int{
		patient + "--nodes 1 --rate 100 --duration 100ms --redis " + good: 0,
		"load --redis " + wrong:                          exitError,
		"demo --redis " + wrong:                          exitError,
		"load --redis redis://:1#sesame@" + redis.Addr(): exitError,
		"load --nodes " + good:                           exitError,
		"load --trace :sesame@" + redis.Addr():           exitError,
		"load " + good:                                   exitError,
		good:                                             exitError,
	} {
		if stdout, stderr := start(t, line).end(status); strings.Contains(stdout+stderr, "sesame") {
			t.Errorf("%q printed:\n%s%s", line, stdout, stderr)
		}
	}
}

func TestAnOutageIsDrawn(t *testing.T) {
	t.Parallel()
	m, path := redistest.Mini(t), writeFile(t, "an older picture")
	r := start(t, "load --json --nodes 2 --limit 100/s --rate 200 --duration 1s --outage 300ms,1s --redis "+m.Addr(), "--svg", path).report()
	if r.Sources.Fallback == 0 || len(r.Outage) != 2 {
		t.Errorf("got the outage %v and the sources %v; want fallback", r.Outage, r.Sources)
	}
	svg, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	mustContain(t, string(svg), ">offered<", ">admitted<", ">limit<", ">Redis is away<", "</svg>")
}
