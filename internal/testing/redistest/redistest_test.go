package redistest_test

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redistest"
)

func TestKeysExpireWithTheClock(t *testing.T) {
	redistest.Each(t, func(t *testing.T, addr string) {
		client := redis.NewClient(&redis.Options{Addr: addr})
		t.Cleanup(func() { _ = client.Close() })
		if err := client.Set(t.Context(), "k", "v", time.Millisecond).Err(); err != nil {
			t.Fatal(err)
		}
		for start := time.Now(); !errors.Is(client.Get(t.Context(), "k").Err(), redis.Nil); {
			if time.Since(start) > 5*time.Second {
				t.Fatal("the key never expired")
			}
		}
	})
}

func TestFrozenServerAnswersAfterThaw(t *testing.T) {
	server := redistest.Start(t)
	server.Freeze()
	conn, err := net.Dial("tcp", server.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if _, err := conn.Write([]byte("PING\r\n")); err != nil {
		t.Fatal(err)
	}
	readWithin := func(d time.Duration) error {
		_ = conn.SetReadDeadline(time.Now().Add(d))
		_, err := conn.Read(make([]byte, 16))
		return err
	}

	if err := readWithin(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("frozen: read gave %v, want a timeout", err)
	}
	server.Thaw()
	if err := readWithin(5 * time.Second); err != nil {
		t.Fatalf("thawed: %v", err)
	}
}

func TestRestartIsEmptyWithTheSameAddressAndArguments(t *testing.T) {
	server := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
	if err := server.Client(t).Set(t.Context(), "k", "v", 0).Err(); err != nil {
		t.Fatal(err)
	}
	server.Kill()
	if conn, err := net.Dial("tcp", server.Addr); err == nil {
		_ = conn.Close()
		t.Fatal("a killed server accepted a connection")
	}

	server.Restart()
	client := server.Client(t)
	if err := client.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
		t.Errorf("GET after a restart: %v, want no key", err)
	}
	if got := client.ConfigGet(t.Context(), "maxmemory-policy").Val()["maxmemory-policy"]; got != "allkeys-lru" {
		t.Errorf("maxmemory-policy = %q, want allkeys-lru", got)
	}
}
