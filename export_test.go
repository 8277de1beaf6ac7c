package allot

import (
	"math/rand/v2"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

// NewOnStore is New for a stand-in for Redis, with a given name and source of randomness.
func NewOnStore(s store, name string, random *rand.Rand, opts ...Option) (*Limiter, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := newLimiter(c, c.maxHot())
	l.node = name
	return l, l.join(s, &jitter{random: random})
}

// SeedHashes replaces the random hash functions of a rule that has not been used yet.
func (r *Rule) SeedHashes(random *rand.Rand) {
	r.secret = hotkey.Secret{random.Uint64(), random.Uint64(), random.Uint64()}
	r.check = hotkey.Secret{random.Uint64(), random.Uint64(), random.Uint64()}
	p := r.plan.Load()
	p.recordSalt, p.limitSalt = random.Uint64(), random.Uint64()
}

// SetDate has the node take date for the time, until Redis next tells it. A wrong
// wall clock does no more than that, and only before the first heartbeat.
func (l *Limiter) SetDate(date time.Time) { l.clock.set(local.Micros(date.UnixMicro()), l.clock.Now()) }

// Record returns the name of a key's record, and the limit that is sent with it.
func (r *Rule) Record(key string) (string, *local.Limit) {
	c := r.claim(key, 1)
	return c.name(), &c.spec
}

// InHand is the number of leased tokens that the node may spend on a key now.
func (r *Rule) InHand(key string) int64 {
	if hot := r.findHot(r.plan.Load(), hotkey.NewPrint(key), 1); hot != nil {
		return hot.Lease.InHand(r.lim.clock.Now())
	}
	return 0
}
