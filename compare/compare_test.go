package main

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func timedResult(name string, times ...float64) result {
	r := result{name: name}
	for _, t := range times {
		r.samples = append(r.samples, figures{nanos: t})
	}
	return r
}

func TestRatiosAreTakenWithinRoundsAndJudged(t *testing.T) {
	results := []result{timedResult("a", 10, 40, 20, 30), timedResult("b", 30, 80, 40, 30), timedResult("c", 90, 90, 90, 90)}
	results[2].samples[0][unexpected] = 2
	r := row{columns: []column{nanos}, targets: []target{speedOver(atLeast(2), "c", "b"), timeOver(under(0.5), "b")}}
	got := strings.Join(strings.Fields(table(r, results)), " ")
	for _, want := range []string{
		"a 25.0 (10.0-40.0) b 35.0 (30.0-80.0) 2.00 (1.00-3.00) c 90.0 3.75",
		"! c: 2 answers were not the expected one",
		"fastest peer 2.000 (1.000-3.000) target at least 2 met, on flawed samples",
		"time over b 0.500 (0.333-1.000) target under 0.5 MISSED",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in %q", want, got)
		}
	}
}

func TestErrorsAreCountedBothWays(t *testing.T) {
	lost := errors.New("no answer")
	got := judge(limit{2, time.Hour}, []call{{allowed: true}, {err: lost}, {err: lost}, {}})
	for c, want := range (figures{excess: 0, ofExact: 50, failed: 50, openExcess: 1, openOfExact: 150}) {
		if got[c] != want {
			t.Errorf("%s: got %v, want %v", c.heading, got[c], want)
		}
	}
}

func TestOnlyPicksRows(t *testing.T) {
	if got, err := choose(rows(100), "zipf,accuracy"); err != nil || len(got) != 3 {
		t.Errorf("got %d rows, %v", len(got), err)
	}
	if _, err := choose(rows(100), "zipf,typo"); err == nil {
		t.Error("a word that picks nothing was accepted")
	}
}

func testSession(t *testing.T) session {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("ALLOT_REDIS_SERVER"), "redis-server"))
	if err != nil && os.Getenv("ALLOT_REQUIRE_REDIS") == "" {
		t.Skip(err)
	}
	redis, err := startServer(binary)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(redis.stop)
	return session{redis: redis, deployment: deployment{redis}, binary: binary, rounds: 1, sampleTime: 4 * time.Millisecond, keys: 200}
}

func TestContendersHoldTheSameLimit(t *testing.T) {
	s := testSession(t)
	for _, c := range append(append([]contender{floor, allotLocal, rueidisLimiter}, memoryPeers...), onRedis...) {
		admitted := 0
		err := s.withFleet(t.Context(), c, limit{5, time.Hour}, 1, nil, func(f fleet) error {
			for range 10 {
				allowed, _, err := f[0].allow(t.Context(), "key")
				if err != nil {
					return err
				}
				if allowed {
					admitted++
				}
			}
			return nil
		})
		if err != nil || admitted != 5 {
			t.Errorf("%s admitted %d under a limit of 5: %v", c.name, admitted, err)
		}
	}
}

func TestEveryRowRuns(t *testing.T) {
	s := testSession(t)
	for _, r := range rows(s.keys) {
		t.Run(r.name, func(t *testing.T) {
			results, err := s.measure(t.Context(), r)
			if errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			}
			if err != nil {
				t.Fatal(err)
			}
			t.Log("\n" + table(r, results))
			for _, res := range results {
				if got := res.samples[0]; got[unexpected] > 0 && got[fellBack] == 0 {
					t.Error(flawsOf(res))
				}
			}
		})
	}
}
