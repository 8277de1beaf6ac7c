package remote_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
	"unique"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// fleetList is the list on one server.
type fleetList struct {
	t      *testing.T
	client *redis.Client
	room   int
}

func eachList(t *testing.T, test func(*testing.T, *fleetList)) {
	t.Parallel()
	eachServer(t, func(t *testing.T, client *redis.Client) { test(t, &fleetList{t, client, 100}) })
}

func (l *fleetList) call(c remote.ListCall) remote.ListReply {
	l.t.Helper()
	c.Room = l.room
	reply, err := remote.NewStore(l.client, space).List(l.t.Context(), c)
	expect.NoError(l.t, err)
	return reply
}

func (l *fleetList) write(entries ...remote.Entry) remote.ListReply {
	l.t.Helper()
	return l.call(remote.ListCall{Writes: entries})
}

// ids returns those of all entries, in their order.
func (l *fleetList) ids() string {
	l.t.Helper()
	var ids []string
	for _, e := range l.call(remote.ListCall{Page: 1000}).Entries {
		ids = append(ids, e.ID)
	}
	return strings.Join(ids, " ")
}

func (l *fleetList) keys() int { return len(l.client.Keys(l.t.Context(), "*").Val()) }

func block(subject string, span local.Micros) remote.Entry {
	return remote.BanEntry(local.Ban{Subject: subject, For: span})
}

func sold(key string, n int64, ends local.Micros) remote.Entry {
	return space.SalesEntry(local.Sales{Name: string(space) + "q:r:" + key, Kind: local.Quota, Watermarks: local.Watermarks{Sold: n}, Ends: ends})
}

func TestTheLatestBanStandsUntilAllWouldHaveEnded(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		expect.Equal(t, "entries after the lift of no block", len(l.write(block("r:a", 0)).Entries), 0)
		expect.Equal(t, "keys", l.keys(), 0)

		limit := unique.Make(local.Limit{Kind: local.FixedWindow, N: 5, Per: minute, Burst: 5})
		reply := l.write(remote.BanEntry(local.Ban{Subject: "r:a", For: hour, Limit: limit}))
		first, _ := reply.Entries[0].Ban()
		expect.Equal(t, "the ban", first, local.Ban{Subject: "r:a", At: reply.Now, For: hour, Ends: reply.Now + hour, Limit: limit})

		for _, span := range []local.Micros{minute, 0} {
			reply = l.write(block("r:a", span))
			later, _ := reply.Entries[0].Ban()
			expect.Equal(t, "the later ban", later, local.Ban{Subject: "r:a", At: max(later.At, first.At+1), For: span, Ends: first.Ends})
		}
		replaced, _ := reply.Outcomes[0].Previous.Ban()
		expect.Equal(t, "the span that the lift replaced", replaced.For, minute)
		expect.Equal(t, "what stands after the first is put back", l.write(remote.BanEntry(first)).Entries[0], reply.Entries[0])
	})
}

func TestTheListIsReadInPagesFromAPlace(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		begun := l.write(block("r:a", hour), block("r:b", hour), block("r:c", hour))
		page := l.call(remote.ListCall{Page: 2})
		expect.Equal(t, "the first page", fmt.Sprint(len(page.Entries), page.Place < page.Last), "2 true")
		l.write(block("r:a", minute))
		page = l.call(remote.ListCall{Place: page.Place, Page: 5, Lookups: []string{"r:b", "r:none"}})
		expect.Equal(t, "the lookup and the rest", page.Entries[0].ID+page.Entries[1].ID+page.Entries[2].ID, "r:br:cr:a")
		expect.Equal(t, "the place", page.Place, page.Last)
		expect.Equal(t, "the epoch", page.Epoch, begun.Epoch)
		expect.Equal(t, "entries after the end", len(l.call(remote.ListCall{Place: page.Place, Page: 5}).Entries), 0)
	})
}

func TestSalesOnlyRiseInTheListAndGiveWayWhenItIsFull(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		now := l.write().Now
		l.room = 2
		l.write(sold("a", 7, now+hour), sold("b", 1, now+minute), sold("over", 1, now-1))
		got, _ := space.Sales(l.write(sold("a", 5, now+2*hour)).Entries[0])
		expect.Equal(t, "sales", got, local.Sales{Name: string(space) + "q:r:a", Kind: local.Quota, Watermarks: local.Watermarks{Sold: 7}, Ends: now + 2*hour})
		l.write(sold("c", 1, now+hour), block("r:a", second*30))
		expect.Equal(t, "entries", l.ids(), "q:r:a:0 q:r:c:0 r:a")
	})
}

func TestTheListGoesWithItsLastEntry(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		l.call(remote.ListCall{Writes: []remote.Entry{block("r:a", 20*ms)}, Lasting: true})
		redistest.Await(t, "the block to end", func() bool { return l.ids() == "" })
		expect.Equal(t, "keys", l.keys(), 0)
	})
}

func TestTheListHasATTLUnlessItMustLast(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		wantTTLs := func(least, most time.Duration) {
			t.Helper()
			for _, key := range l.client.Keys(t.Context(), "*").Val() {
				expect.Between(t, key, l.client.PTTL(t.Context(), key).Val(), least, most)
			}
		}
		l.write(block("r:a", hour), block("r:b", minute))
		wantTTLs(59*time.Minute, time.Hour+time.Second)
		l.call(remote.ListCall{Lasting: true})
		wantTTLs(-1, -1)
		l.write(block("r:b", 0))
		wantTTLs(-1, -1)
	})
}

func TestAListThatHasLostAKeyBeginsAgain(t *testing.T) {
	eachList(t, func(t *testing.T, l *fleetList) {
		for _, key := range []string{"list", "list:order", "list:blocks"} {
			l.write(block("r:a", hour))
			expect.NoError(t, l.client.Del(t.Context(), string(space)+"_:"+key+":{0}").Err())
			expect.Equal(t, "the epoch without "+key, l.write().Epoch, 0)
			expect.Equal(t, "keys", l.keys(), 0)
		}
	})
}

func TestBlocksAreBounded(t *testing.T) {
	t.Parallel()
	l := &fleetList{t, redistest.Start(t).Client(t), 100}
	for i := 0; i < local.MaxBlocks; i += 1024 {
		var page []remote.Entry
		for n := range 1024 {
			page = append(page, block("r:"+strconv.Itoa(i+n), hour))
		}
		l.write(page...)
	}
	outcomes := l.write(block("r:new", hour), block("r:7", minute), block("r:8", 0), block("r:new", hour)).Outcomes
	for i, want := range []bool{true, false, false, false} {
		expect.Equal(t, fmt.Sprint("write ", i, " found it full"), outcomes[i].Full, want)
	}
}

func TestSubjects(t *testing.T) {
	long := strings.Repeat("x", 65)
	for _, key := range []string{"", "alice", "2001:db8::1", "{a}#% \xff", long} {
		subject := remote.Subject("a:rule", key)
		for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow, local.Distinct} {
			name := remote.NewSpace("a:prefix").Key("a:rule", limit(kind, 1, minute), key)
			expect.Equal(t, "the subject of "+name, remote.SubjectOf(name), subject)
			expect.Equal(t, "the subject of its shard", remote.SubjectOf(remote.ShardKey(name, 1, "7")), subject)
		}
		if key == long {
			key = remote.Digest(key)
		}
		rule, read := remote.ReadSubject(subject)
		expect.Equal(t, "the rule and the key", rule+" "+read, "a:rule "+key)
	}
}
