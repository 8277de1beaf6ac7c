package remote_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/remote"
)

func TestNodesExchangeTheirDemand(t *testing.T) {
	client := redistest.Start(t).Client(t)
	store := remote.NewStore(client, remote.NewSpace("allot"))
	exchange := func(node, report string, life time.Duration) [][]byte {
		e := remote.DemandExchange{Record: "allot:1:t:r:k", Report: []byte(report), Life: life}
		store.ExchangeDemand(context.Background(), node, []*remote.DemandExchange{&e})
		expect.NoError(t, e.Err)
		return e.Others
	}
	const binary = "12 \x00\xff\r\n"
	expect.Equal(t, "reports for the first node", len(exchange("a", binary, time.Hour)), 0)
	exchange("lapsed", "x", 0)
	others := exchange("b", "y", time.Second)
	if len(others) != 1 || string(others[0]) != binary {
		t.Fatalf("the other reports are %q, want only %q", others, binary)
	}

	const key = "allot:1:_:demand:{allot:1:t:r:k}"
	expect.ErrorIs(t, client.HGet(context.Background(), key, "lapsed").Err(), redis.Nil)
	expect.Between(t, "TTL", client.PTTL(context.Background(), key).Val(), 59*time.Minute, time.Hour)
}
