package remote_test

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/remote"
)

func TestTheLogOfNoticesShowsWhatAReaderHasMissed(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		ctx, store := context.Background(), remote.NewStore(client, remote.NewSpace("log"))
		read := func(after int64) remote.LogTail {
			tail, err := store.ReadNotices(ctx, after)
			expect.NoError(t, err)
			return tail
		}
		start := read(0)
		expect.Equal(t, "messages at first", len(start.Messages), 0)
		expect.Equal(t, "last, with nothing new", read(start.Last).Last, start.Last)

		const kept = 256
		var posted []string
		for i := range kept + 1 {
			posted = append(posted, "node\ncrecord "+strconv.Itoa(i))
			expect.NoError(t, store.Broadcast(ctx, posted[i]))
		}
		tail := read(start.Last + 1)
		expect.Equal(t, "last", tail.Last, start.Last+kept+1)
		expect.Equal(t, "they are the messages since", slices.Equal(tail.Messages, posted[1:]), true)
		expect.Equal(t, "messages past a gap", len(read(start.Last).Messages), 0)

		expect.NoError(t, client.Del(ctx, "log:1:_:notices:{0}").Err())
		anew := read(tail.Last)
		expect.Equal(t, "a log that was lost has no gap", tail.Last+int64(len(anew.Messages)) == anew.Last, false)
	})
}
