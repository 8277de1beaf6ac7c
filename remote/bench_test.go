package remote_test

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// BenchmarkBatch times a request to Redis, in batches of 256 keys.
func BenchmarkBatch(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(b).Addr})
	defer client.Close()
	store := remote.NewStore(client, remote.NewSpace("t"))
	store.Probe(b.Context())
	for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow} {
		for _, op := range []local.Op{local.Take, local.Renew} {
			name := map[local.Kind]string{local.TokenBucket: "bucket/", local.FixedWindow: "window/"}[kind] +
				map[local.Op]string{local.Take: "take", local.Renew: "renew"}[op]
			l, calls, seq := limit(kind, 1_000_000, 100*hour/1000), make([]*remote.Call, 256), int64(0)
			b.Run(name, func(b *testing.B) {
				for range b.N/len(calls) + 1 {
					seq++
					for i := range calls {
						calls[i] = &remote.Call{Key: name + strconv.Itoa(i), Request: local.Request{Op: op, Limit: l, Cost: 1,
							Lease: local.Renewal{ID: "abcdefghijklm1", Seq: seq, Held: 100, Unit: 1, Want: 200, Demand: 300}}}
					}
					if store.Exec(b.Context(), calls); calls[0].Err != nil || calls[0].Reply.Granted == 0 {
						b.Fatal(calls[0].Reply, calls[0].Err)
					}
				}
			})
		}
	}
}
