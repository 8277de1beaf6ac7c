package remote

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// This file finds out which keys each server may delete to make room, and warns of it.

// Evicts is which keys a server may delete to make room.
type Evicts uint8

// What a server may evict.
const (
	// EvictsNothing is also a server that does not tell.
	EvictsNothing Evicts = iota
	// EvictsExpiring is keys with a TTL, so what must last goes without one.
	EvictsExpiring
	// EvictsExpiringNoPersist is keys with a TTL, on a server that does not let the node remove one.
	EvictsExpiringNoPersist
	// EvictsAny is any key.
	EvictsAny
)

// Eviction is what a server does when it is full.
type Eviction struct {
	Evicts Evicts
	Policy string // its maxmemory-policy, if it evicts anything
}

// danger says what to change if the server may evict quotas and calendars, and is empty otherwise.
func (e Eviction) danger() string {
	switch e.Evicts {
	case EvictsAny:
		return fmt.Sprintf("maxmemory-policy is %q; set it to noeviction or volatile-lru", e.Policy)
	case EvictsExpiringNoPersist:
		return fmt.Sprintf("maxmemory-policy is %q and PERSIST is refused; add +persist to the ACL, or set the policy to noeviction", e.Policy)
	default:
		return ""
	}
}

// Eviction asks a server what it evicts. It returns an error if the server does not answer, or
// refuses INFO.
func (s *Store) Eviction(ctx context.Context, server Server) (Eviction, error) {
	key := s.space.own("check", server.Tag)
	client, err := s.clientFor(ctx, key)
	if err != nil {
		return Eviction{}, err
	}
	info := redis.NewInfoCmd(ctx, "info", "memory")
	if err := client.Process(ctx, singleInfo{info}); err != nil {
		return Eviction{}, err
	}
	policy := info.Item("Memory", "maxmemory_policy")
	switch {
	case policy == "" || policy == "noeviction" || info.Item("Memory", "maxmemory") == "0":
		return Eviction{}, nil
	case !strings.HasPrefix(policy, "volatile-"):
		return Eviction{EvictsAny, policy}, nil
	}

	// The key does not exist. Any other failure, such as a replica's, says nothing of permissions.
	if err := s.client.Persist(ctx, key).Err(); err != nil && refusesCommand(err) {
		return Eviction{EvictsExpiringNoPersist, policy}, nil
	}
	return Eviction{EvictsExpiring, policy}, nil
}

// singleInfo is an INFO that go-redis sends only once, since a request may be waiting behind it.
type singleInfo struct{ *redis.InfoCmd }

// NoRetry implements [redis.Cmder].
func (singleInfo) NoRetry() bool { return true }

// clientFor returns a client whose commands without a key go to the server that holds key.
func (s *Store) clientFor(ctx context.Context, key string) (redis.UniversalClient, error) {
	switch c := s.inner.(type) {
	case *redis.ClusterClient:
		return c.MasterForKey(ctx, key)
	case *redis.Ring:
		return c.GetShardClientForKey(key)
	}
	return s.client, nil
}

// lasting reports whether the server evicts only keys with a TTL, so that what must last goes without
// one. It is false until the server has been asked.
func (s *server) lasting() bool { return s.knownEviction().Evicts == EvictsExpiring }

func (s *server) knownEviction() Eviction {
	if e := s.eviction.Load(); e != nil {
		return *e
	}
	return Eviction{}
}

// readEviction asks the server what it evicts. If it does not tell, what was known still holds.
func (s *server) readEviction(ctx context.Context) {
	e, err := s.link.Backend.Eviction(ctx, s.place())
	switch {
	case err == nil:
		s.eviction.Store(&e)
	case isReply(err):
		s.eviction.CompareAndSwap(nil, &Eviction{})
	}
}

// learnEviction asks a server what it evicts, if it is up and has never answered that. A heartbeat
// would otherwise give the fleet record a TTL.
func (h *heartbeat) learnEviction() {
	if h.eviction.Load() != nil || h.state() == down || h.tag.Load() < 0 {
		return
	}
	h.attempt(max(h.link.Timeout, BeatEvery), func(ctx context.Context) error {
		h.readEviction(ctx)
		return nil // the heartbeat finds what is wrong
	})
}

// ServersEvicting is how many servers may evict quotas and calendars.
func (k *Link) ServersEvicting() int { return len(k.evicting()) }

func (k *Link) evicting() (servers []*server) {
	for _, s := range *k.servers.Load() {
		if s.tag.Load() >= 0 && s.knownEviction().danger() != "" {
			servers = append(servers, s)
		}
	}
	return servers
}

// evictionWarning is logged once for each stretch in which any server may evict quotas and calendars.
type evictionWarning struct {
	mu     sync.Mutex
	logged bool
}

func (k *Link) warnOfEviction() {
	w := &k.evictionWarning
	w.mu.Lock()
	defer w.mu.Unlock()
	servers := k.evicting()
	if len(servers) > 0 && !w.logged {
		k.Log.Warn("allot: Redis may evict keys, which resets their limits",
			"server", servers[0].label(), "cause", servers[0].knownEviction().danger())
	}
	w.logged = len(servers) > 0
}
