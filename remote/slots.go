package remote

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// slotMap says which primary of a cluster holds each slot. It never changes.
type slotMap struct {
	owners  [slots]uint16 // an index in servers
	servers []Server      // one has no address, if some slots have never had an owner
	asked   time.Time
}

// newSlotMap reads a reply to CLUSTER SLOTS. Some servers list no slots for a dead primary.
// Those stay with their last owner, or the outage would be laid to all the others.
func newSlotMap(ranges []redis.ClusterSlot, last *slotMap, asked time.Time) *slotMap {
	addrs := make([]string, slots)
	for slot := 0; last != nil && slot < slots; slot++ {
		addrs[slot] = last.servers[last.owners[slot]].Addr
	}
	for _, r := range ranges {
		for slot := max(r.Start, 0); slot <= min(r.End, slots-1) && len(r.Nodes) > 0; slot++ {
			addrs[slot] = r.Nodes[0].Addr
		}
	}

	m, index, tags := &slotMap{asked: asked}, map[string]int{}, slotTags()
	for slot, addr := range addrs {
		i, known := index[addr]
		if !known {
			i = len(m.servers)
			index[addr] = i
			m.servers = append(m.servers, Server{Addr: addr, Tag: int(tags[slot])})
		}
		m.owners[slot] = uint16(i)
		m.servers[i].Tag = min(m.servers[i].Tag, int(tags[slot]))
	}
	return m
}

func (m *slotMap) byTag() []Server {
	return slices.SortedFunc(slices.Values(m.servers), func(a, b Server) int { return cmp.Compare(a.Tag, b.Tag) })
}

// slotTags returns the lowest number that each slot holds as a hash tag.
var slotTags = sync.OnceValue(func() *[slots]int32 {
	var tags [slots]int32
	var found [slots]bool
	for tag, left := 0, slots; left > 0; tag++ {
		if slot := slotOf(strconv.Itoa(tag)); !found[slot] {
			tags[slot], found[slot] = int32(tag), true
			left--
		}
	}
	return &tags
})

// slotOf is the cluster slot of a key: the CRC-16 of its hash tag, or of all of it.
func slotOf(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if end := strings.IndexByte(rest, '}'); end > 0 {
			key = rest[:end]
		}
	}
	var crc uint16
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % slots)
}

func primaryOf(ctx context.Context, cluster *redis.ClusterClient, tag int) (*redis.Client, error) {
	return cluster.MasterForKey(ctx, fmt.Sprintf("{%d}", tag))
}

// askPrimaries asks a few of a cluster's primaries for its slots, since any one may be dead or
// frozen, and returns the first answer.
func askPrimaries(ctx context.Context, cluster *redis.ClusterClient) (ranges []redis.ClusterSlot, err error) {
	const most = 3
	answers, first, asked := make(chan *redis.ClusterSlotsCmd, most), rand.IntN(slots), 0
	for i := range most {
		var primary *redis.Client
		primary, err = primaryOf(ctx, cluster, int(slotTags()[(first+i*slots/most)%slots]))
		if err == nil {
			asked++
			go func() { answers <- primary.ClusterSlots(ctx) }() //nolint:staticcheck // its successor needs Redis 7
		}
	}
	for range asked {
		ranges, err = (<-answers).Result()
		if err == nil {
			break
		}
	}
	return ranges, err
}

// lagsBehind reports whether a client still sends some primary's keys where they were before.
// Until it has caught up, their failures would be laid to the wrong server.
func lagsBehind(ctx context.Context, cluster *redis.ClusterClient, before, now *slotMap) bool {
	return slices.ContainsFunc(now.servers, func(s Server) bool {
		old := before.servers[before.owners[slotOf(strconv.Itoa(s.Tag))]].Addr
		if old == s.Addr {
			return false
		}
		primary, err := primaryOf(ctx, cluster, s.Tag)
		return err != nil || primary.Options().Addr == old
	})
}
