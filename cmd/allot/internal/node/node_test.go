package node

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/internal/testing/redistest"
)

// offer generates 10 requests a millisecond for a second, each of which takes
// the time that delay gives. It returns those that were made, and the worst lag.
func offer(t *testing.T, delay func(*ledger.Entry) time.Duration) (made int, lag time.Duration) {
	t.Helper()
	entries := make([]ledger.Entry, 10_000)
	for i := range entries {
		entries[i] = ledger.Entry{Due: time.Duration(i) * 100 * time.Microsecond, Key: int32(i)}
	}
	start := time.Now()
	err := generate(t.Context(), entries, start, time.Second, func(_ context.Context, e *ledger.Entry) error {
		if e.Outcome() != ledger.Unanswered || time.Since(start) < e.Due {
			t.Errorf("request %d was made twice or early", e.Key)
		}
		e.Answer(int64(time.Since(start)), 0, ledger.FromMemory)
		time.Sleep(delay(e))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if e.Outcome() != ledger.Unanswered {
			made, lag = made+1, max(lag, time.Duration(e.Before)-e.Due)
		}
	}
	return made, lag
}

func TestSlowCallsDoNotHoldUpOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made, lag := offer(t, func(e *ledger.Entry) time.Duration { return time.Duration(e.Key%2) * 20 * time.Millisecond })
		if made != 10_000 || lag > tick {
			t.Errorf("made %d requests, up to %v late", made, lag)
		}
	})
}

func TestANodeThatFallsBehindStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made, lag := offer(t, func(*ledger.Entry) time.Duration { return 1100 * time.Millisecond })
		if made != 3*workers || lag < 2*time.Second {
			t.Errorf("made %d requests, up to %v late; want three for each worker", made, lag)
		}
	})
}

func TestAnErrorEndsTheRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, broken := time.Now(), errors.New("broken")
		err := generate(t.Context(), make([]ledger.Entry, 3), start, time.Hour, func(context.Context, *ledger.Entry) error { return broken })
		if !errors.Is(err, broken) || time.Since(start) > 0 {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestMeterCountsEachCommandOfAPipeline(t *testing.T) {
	m := &meter{traffic: new(ledger.Traffic)}
	client := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
	defer client.Close()
	client.AddHook(m)

	ctx := t.Context()
	for _, on := range []bool{false, true} { // the first round opens the connections
		m.on.Store(on)
		client.Ping(ctx)
		pipe := client.Pipeline()
		for range 3 {
			pipe.Ping(ctx)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			t.Fatal(err)
		}
	}
	if commands, trips := m.traffic.Commands.Load(), m.traffic.RoundTrips.Load(); commands != 4 || trips != 2 {
		t.Errorf("counted %d commands in %d round trips, want 4 in 2", commands, trips)
	}
}
