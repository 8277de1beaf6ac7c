package remote

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const (
	slots = 16384

	// confirmations is how many equal answers show that the client is not guessing.
	confirmations = 40
)

// owners says which primary of a cluster holds a key, even if that one is dead.
//
// Once the cluster has given up a primary, the client answers for its slots with an
// error or, if the server no longer lists them, with a random other primary. To
// believe that would spread one outage to every server. So a new answer counts only
// if it is steady, and until then a slot stays with its last owner.
type owners struct {
	client *redis.ClusterClient
	last   [slots]atomic.Pointer[redis.Client]
	orphan atomic.Pointer[orphan]
}

// orphan is a key whose owner was found dead.
type orphan struct {
	key   string
	owner *redis.Client
}

// of returns the owner of key, or nil if it is unknown. The client must have its map.
func (o *owners) of(key string) *redis.Client {
	last := &o.last[slotOf(key)]
	known, told := last.Load(), o.ask(key)
	if told != nil && told == known {
		return known
	}
	switch other, steady := o.confirm(key, told); {
	case steady:
		last.Store(told)
		return told
	case known != nil && known != other: // or it is alive, to be guessed at
		o.orphan.Store(&orphan{key, known})
		return known
	}
	last.Store(nil)

	// A slot that was never seen before most likely went with the other orphans.
	if like := o.orphan.Load(); like != nil {
		if _, steady := o.confirm(like.key, o.ask(like.key)); !steady {
			return like.owner
		}
	}
	return nil
}

func (o *owners) ask(key string) *redis.Client {
	owner, _ := o.client.MasterForKey(context.Background(), key) // nil says as much as the error
	return owner
}

// confirm reports whether the client keeps to an answer, or else its other one.
func (o *owners) confirm(key string, told *redis.Client) (other *redis.Client, steady bool) {
	if told == nil {
		return nil, false
	}
	for range confirmations {
		if other = o.ask(key); other != told {
			return other, false
		}
	}
	return nil, true
}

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
