package allot

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

// memoLife is the longest that an idle node keeps what Redis said.
const memoLife = 400 * 24 * time.Hour

// memo is what Redis last said of cold keys. Any of it may be lost, at the price
// of a round trip, or of a fallback that starts from a full share.
type memo struct {
	// Ristretto panics if it is closed or cleared during a Set.
	mu    sync.RWMutex
	cache *ristretto.Cache[uint64, *note]
	until atomic.Int64 // when every note is of no more use; zero if there are none

	// changed is when this node last changed any record with a given hash. Deleting
	// the note would not do: Ristretto may still have an older Set of it queued.
	changed [1024]atomic.Int64
}

type note struct {
	local.Word
	check uint64
	// admitted is, for a value of a Distinct key, until when it has its place.
	admitted time.Duration
}

func newMemo(keys int) (*memo, error) {
	size := int64(keys+1) / 2 // the tables have their part of the memory too
	m := new(memo)
	var err error
	m.cache, err = ristretto.NewCache(&ristretto.Config[uint64, *note]{
		NumCounters: 10 * size, MaxCost: size, BufferItems: 64, IgnoreInternalCost: true, OnReject: m.rejected,
	})
	return m, err
}

// rejected keeps a note that Ristretto refused only because an older one for its key was
// still queued. It runs on Ristretto's goroutine, which Clear and Close wait for.
func (m *memo) rejected(item *ristretto.Item[*note]) {
	if old, ok := m.cache.Get(item.Key); ok && old.Sent <= item.Value.Sent {
		m.cache.Set(item.Key, item.Value, 1)
	}
}

func (m *memo) get(id local.Key) *note {
	if m.until.Load() == 0 {
		return nil
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if n, ok := m.cache.Get(id.Hash); ok && n.check == id.Check {
		return n
	}
	return nil
}

func (m *memo) put(id local.Key, n *note, life time.Duration) {
	n.check = id.Check
	m.mu.RLock()
	defer m.mu.RUnlock()
	m.cache.Set(id.Hash, n, 1)
	if until := int64(n.Sent + min(life, memoLife)); until > m.until.Load() {
		m.until.Store(until + int64(time.Second))
	}
}

// valueID names what is known of one value of a Distinct key.
func valueID(c *claim) local.Key {
	id, value := c.id(), hotkey.NewPrint(c.member)
	id.Hash += c.rule.check.Hash(value)
	id.Check += c.rule.secret.Hash(value)
	return id
}

// remember keeps the word in the reply to a claim's request. Most keys are hardly
// used, and are not worth the place of another: their fallback starts almost full.
func (m *memo) remember(c *claim, w local.Word, reply *local.Reply) {
	life := max(reply.Reset, reply.Retry).Duration()
	if c.spec.Kind == local.Quota && reply.Status != local.Blocked { // it has no share to start
		life = time.Second
	}
	if reply.Granted == 0 || w.Usage.Used > c.spec.Burst/32 {
		m.put(c.id(), &note{Word: w}, life)
	}
	if c.spec.Kind == local.Distinct && c.member != "" {
		n := &note{Word: w}
		if reply.Granted > 0 {
			n.admitted = w.Sent + c.spec.Per.Duration()
		}
		m.put(valueID(c), n, life)
	}
}

// bequeath keeps the last word of a key that is no longer hot, for a fallback.
func (m *memo) bequeath(id local.Key, w *local.Word, now local.Clock) {
	life := max(w.Usage.Until, w.Usage.Blocked) - now.For(w.Limit)
	m.put(id, &note{Word: local.Word{Limit: w.Limit, Sent: w.Sent, Usage: w.Usage}}, max(life.Duration(), 0))
}

// deny answers c if it is known not to pass yet.
func (m *memo) deny(c *claim, now time.Duration) (local.Verdict, bool) {
	id := c.id()
	changed := time.Duration(m.stripe(id).Load())
	if c.spec.Kind == local.Distinct { // a full key still admits the values it has
		id = valueID(c)
	}
	n := m.get(id)
	if n == nil || n.Sent <= changed || *n.Limit != c.spec {
		return local.Verdict{}, false
	}
	return n.Deny(now, c.cost, 0)
}

// len is about how many notes there are.
func (m *memo) len() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return int(m.cache.MaxCost() - m.cache.RemainingCost())
}

func (m *memo) stripe(id local.Key) *atomic.Int64 { return &m.changed[id.Hash%uint64(len(m.changed))] }

// doubt stops the denials that are based on what Redis said of a key until now.
func (m *memo) doubt(id local.Key, now time.Duration) { m.stripe(id).Store(int64(now)) }

// sweep frees the notes once all are stale, and reports whether any is left.
func (m *memo) sweep(now time.Duration) bool {
	if until := m.until.Load(); until == 0 || int64(now) < until {
		return until > 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.Clear()
	m.until.Store(0)
	return false
}

func (m *memo) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.Close()
}
