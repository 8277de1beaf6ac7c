package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// How long what is known of the servers holds, unless one of them fails.
	slotMapLife = 10 * time.Second
	proofLife   = time.Minute

	// With two servers behind a proxy, so many keys are all on one once in 8 million.
	probeKeys = 24

	// A Ring tells only where a given key is. Among so many hash tags, each of 200 servers has one.
	ringTags = 4096
)

// Server is one Redis primary, as the client maps keys today.
type Server struct {
	Addr string // empty if the client has just one, or does not know
	Tag  int    // the lowest hash tag that it holds, so every node picks the same

	Lasting bool // whether its fleet record is to go without a TTL: see [Link.Lasting]
}

// Reach is which other keys a script call may touch beside a given one.
type Reach uint8

// The reaches.
const (
	OwnKey     Reach = iota // none, as behind a proxy
	SameSlot                // those of its cluster slot
	SameServer              // all of its server's
)

// proof is what a probe has shown of a client that claims to have one server.
type proof struct {
	reach Reach
	err   error // why the client cannot be used
	at    time.Time
}

// Locate returns the address of the server that holds a key. It does no I/O.
func (s *Store) Locate(name string) string {
	if m := s.cluster.Load(); m != nil {
		return m.servers[m.owners[slotOf(name)]].Addr
	}
	if ring, ok := s.inner.(*redis.Ring); ok {
		if server, err := ring.GetShardClientForKey(name); err == nil {
			return server.Options().Addr
		}
	}
	return ""
}

// Servers lists the primaries, by their tags. It does no I/O.
func (s *Store) Servers() []Server {
	if m := s.cluster.Load(); m != nil {
		return m.byTag()
	}
	if servers := s.ring.Load(); servers != nil {
		return *servers
	}
	return []Server{{}}
}

// Reach tells which other keys a script call may touch beside name. Those have the same tag,
// and so does a key with that hash tag. It does no I/O.
func (s *Store) Reach(name string) (tag int, reach Reach) {
	if p := s.proof.Load(); p != nil && p.reach != SameSlot {
		return 0, p.reach
	} else if p != nil || s.cluster.Load() != nil {
		return int(slotTags()[slotOf(name)]), SameSlot
	}
	addr := s.Locate(name)
	for _, server := range s.Servers() {
		if addr != "" && server.Addr == addr {
			return server.Tag, SameServer
		}
	}
	return 0, OwnKey
}

// RefreshTopology finds out which servers are behind the client, if it is urgent or what is
// known of them has grown old.
func (s *Store) RefreshTopology(ctx context.Context, urgent bool) error {
	if err := s.mapSlots(ctx, urgent); err != nil || s.cluster.Load() != nil || s.ring.Load() != nil {
		return err
	}
	if p := s.proof.Load(); p != nil && p.err == nil && time.Since(p.at) < proofLife {
		return nil
	}
	return s.probe(ctx)
}

// mapSlots lists the servers of a Ring or a cluster, if the client is for one.
func (s *Store) mapSlots(ctx context.Context, urgent bool) error {
	last, asked := s.cluster.Load(), time.Now()
	if s.proof.Load() != nil || last != nil && !urgent && asked.Sub(last.asked) < slotMapLife {
		return nil
	}
	list := func(ctx context.Context) ([]redis.ClusterSlot, error) { return s.client.ClusterSlots(ctx).Result() }
	cluster, isCluster := s.inner.(*redis.ClusterClient)
	switch c := s.inner.(type) {
	case *redis.Client:
		return nil
	case *redis.Ring:
		s.ring.Store(new(s.ringServers(c)))
		return nil
	case *redis.ClusterClient:
		list = c.Options().ClusterSlots
		if list == nil {
			list = func(ctx context.Context) ([]redis.ClusterSlot, error) { return askPrimaries(ctx, c) }
		}
	}

	ranges, err := list(ctx)
	switch {
	case err != nil && !isCluster && last == nil && isReply(err): // some other client, of a server that is no cluster
		return nil
	case err != nil:
		return s.explain(err)
	}
	last = s.cluster.Load()
	fresh := newSlotMap(ranges, last, asked)
	switch {
	case last != nil && !last.asked.Before(asked):
	case last != nil && isCluster && lagsBehind(ctx, cluster, last, fresh): // its own map may be a minute old
		cluster.ReloadState(ctx)
	default:
		s.cluster.CompareAndSwap(last, fresh)
	}
	return nil
}

func (s *Store) ringServers(ring *redis.Ring) (servers []Server) {
	seen := map[string]bool{}
	for tag := 0; tag < ringTags && len(servers) < max(ring.Len(), 1); tag++ {
		if addr := s.Locate(s.space.own("", tag)); !seen[addr] {
			seen[addr] = true
			servers = append(servers, Server{Addr: addr, Tag: tag})
		}
	}
	return servers
}

// probe writes many scratch keys in one call, and then looks for each with a call of its own.
func (s *Store) probe(ctx context.Context) error {
	purpose := "probe" + rand.Text()[:8]
	keys, finds := make([]string, probeKeys), make([]*scriptCall, probeKeys)
	for i := range keys {
		keys[i] = s.space.own(purpose, i)
		finds[i] = probeScript.callWith(ctx, keys[i:i+1], "find")
	}
	// A server that wants a password hangs up on a long command, and says so only to a short one.
	if err := s.run(ctx, probeScript, keys[:1], "find").Err(); err != nil {
		return err
	}
	refusal := s.run(ctx, probeScript, keys, "mark").Err()
	if refusal != nil && !isReply(refusal) {
		return refusal
	}
	s.pipeline(ctx, finds...)

	p := proof{reach: SameServer, at: time.Now()}
	var failure error
	for _, find := range finds {
		found, err := find.Int()
		failure = cmp.Or(failure, err)
		if found == 0 {
			p.reach = OwnKey
		}
	}
	switch {
	case failure != nil:
		return failure
	case redis.HasErrorPrefix(refusal, "CROSSSLOT"):
		p.reach = SameSlot
	case refusal != nil: // perhaps only for now
		p.at = time.Now().Add(slotMapLife - proofLife)
	}
	s.proof.Store(&p)
	return nil
}
