package remote_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func TestTwinsAgreeOnHolds(t *testing.T) {
	ops := []local.Op{
		local.OpenHold, local.OpenHold, local.GrantHold, local.GrantHold, local.RefuseHold,
		local.CheckHold, local.CommitHold, local.ReleaseHold, local.CloseHold, local.TakeHold,
	}
	eachServer(t, func(t *testing.T, client *redis.Client) {
		eachSeed(t, 24, func(t *testing.T, d dice) {
			var inGo local.Hold
			inLua, now := newScripted(t, client), epoch
			for range 120 {
				q := &local.Request{Op: pick(d, ops...), Limit: local.HoldLimit, Hold: &local.HoldArgs{
					Ticket: pick(d, "a", "a", "b"), For: d.span(second), TokenLife: d.span(3 * local.Day),
					Answer: pick(d, "", `{"left":1}`), Parts: pick(d, "", `[{"record":"q:a:b=c"}]`),
				}}
				if want, got := inGo.Apply(now, q), inLua.Apply(now, q); got != want {
					t.Fatalf("at %d, op %d %+v:\nGo  %+v\nLua %+v", now, q.Op, *q.Hold, want, got)
				}
				if late := inLua.expires - inGo.Expires(); inGo.Expires() > 0 && (late < 0 || late > 2*ms) {
					t.Fatalf("Go forgets the id at %d, and Lua at %d", inGo.Expires(), inLua.expires)
				}
				now += pick(d, 0, d.span(200*ms), d.span(200*ms), d.span(200*ms), d.span(200*ms), d.span(2*local.Day))
			}
		})
	})
}

func TestPartsAreInTheSlotOfTheirRecord(t *testing.T) {
	for _, record := range []string{"allot:1:q:stock:sku-7", remote.ShardKey("allot:1:t:api:alice", 2, "3")} {
		if got, want := remote.SlotOf(remote.PartsKey(record)), remote.SlotOf(record); got != want {
			t.Errorf("%s is in slot %d, and its parts in %d", record, want, got)
		}
	}
}
