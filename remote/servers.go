package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// tagTrials is how many hash tags are tried to find one on each server. With
// 200 primaries, the chance of missing any is under 1%.
const tagTrials = 2048

// Server is one Redis primary, as the client maps keys today.
type Server struct {
	Addr string // empty if the client has just one, or does not yet know
	Tag  int    // the lowest hash tag that it holds, so every node picks the same
}

// Locate returns the address of the server that holds key. It does no I/O.
func (s *Store) Locate(key string) string {
	var server *redis.Client
	switch c := s.client.(type) {
	case *redis.ClusterClient:
		if s.mapped.Load() { // until then, the client would fetch its map here
			server = s.owners.of(key)
		}
	case *redis.Ring:
		server, _ = c.GetShardClientForKey(key)
	}
	if server == nil {
		return ""
	}
	return server.Options().Addr
}

// Sharded reports whether the client spreads keys over several servers.
func (s *Store) Sharded() bool {
	switch s.client.(type) {
	case *redis.ClusterClient, *redis.Ring:
		return true
	}
	return false
}

// Addr is what to call the client's servers in a log.
func (s *Store) Addr() string {
	if c, ok := s.client.(*redis.Client); ok {
		return c.Options().Addr
	}
	return "any"
}

// Servers lists the primaries. It does no I/O.
func (s *Store) Servers() []Server {
	if !s.Sharded() {
		return []Server{{}}
	}
	var servers []Server
	seen := map[string]bool{}
	for tag := range tagTrials {
		if addr := s.Locate(s.space.own("", tag)); !seen[addr] {
			seen[addr] = true
			servers = append(servers, Server{addr, tag})
		}
	}
	return servers
}

// Remap makes a cluster client look for the primary that replaces a lost one.
// Its own map may be a minute old. Remap waits only if there is no map yet.
func (s *Store) Remap(ctx context.Context) {
	if c, ok := s.client.(*redis.ClusterClient); ok && s.mapped.Load() {
		c.ReloadState(ctx)
	} else {
		_ = s.findServers(ctx) // the next call meets the same error
	}
}

// Beat is a server's answer to a heartbeat.
type Beat struct {
	Now       local.Micros
	Nodes     int64
	Restoring local.Micros // if the server has lost data, for how much longer quotas must wait
}

// Beat tells a server that node is alive. last is Now from its previous beat there.
func (s *Store) Beat(ctx context.Context, server Server, node string, last local.Micros) (Beat, error) {
	v, err := s.run(ctx, beatScript, s.space.own("fleet", server.Tag), node, int64(last))
	if err != nil {
		return Beat{}, err
	}
	if len(v) != 3 {
		return Beat{}, fmt.Errorf("the heartbeat script replied with %d numbers", len(v))
	}
	return Beat{Now: local.Micros(v[0]), Nodes: v[1], Restoring: local.Micros(v[2])}, nil
}

// Leave takes node out of a server's fleet record.
func (s *Store) Leave(ctx context.Context, server Server, node string) error {
	_, err := s.run(ctx, beatScript, s.space.own("fleet", server.Tag), node, "leave")
	return err
}

// run calls a script by itself. It too goes in a pipeline, so that it tries the
// connections that requests use.
func (s *Store) run(ctx context.Context, sc *script, key string, args ...any) ([]int64, error) {
	if err := s.findServers(ctx); err != nil {
		return nil, err
	}
	for withSource := false; ; withSource = true {
		cmd := newCommand(ctx, append(append(sc.call(withSource, 1), key), args...))
		pipe := s.client.Pipeline()
		_ = pipe.Process(ctx, cmd) // it only queues
		_, err := pipe.Exec(ctx)
		if withSource || !redis.HasErrorPrefix(err, "NOSCRIPT") {
			return cmd.Val(), redact(err)
		}
	}
}

// findServers has a cluster client fetch its map, unless it has one.
func (s *Store) findServers(ctx context.Context) error {
	if c, ok := s.client.(*redis.ClusterClient); ok && !s.mapped.Load() {
		if _, err := c.MasterForKey(ctx, ""); err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return redact(err)
		}
		s.mapped.Store(true)
	}
	return nil
}

// ErrEvicts means that a server may delete keys to make room.
var ErrEvicts = errors.New("allot: Redis may evict keys, which resets their limits")

// Check runs a writing script on every primary and reads its eviction policy.
func (s *Store) Check(ctx context.Context) error {
	if err := s.findServers(ctx); err != nil {
		return err
	}
	var evicts error
	for _, server := range s.Servers() {
		key := s.space.own("check", server.Tag)
		if _, err := s.run(ctx, checkScript, key); err != nil {
			return fmt.Errorf("%s%w", at(server), err)
		}
		if policy := s.policy(ctx, key); policy != "" && policy != "noeviction" {
			evicts = fmt.Errorf("%w: %smaxmemory-policy is %q; set it to noeviction", ErrEvicts, at(server), policy)
		}
	}
	return evicts
}

func at(server Server) string {
	if server.Addr == "" {
		return ""
	}
	return server.Addr + ": "
}

// policy is the eviction policy of the server that holds key, if it tells.
func (s *Store) policy(ctx context.Context, key string) string {
	var server redis.Cmdable = s.client
	var err error
	switch c := s.client.(type) {
	case *redis.ClusterClient:
		server, err = c.MasterForKey(ctx, key)
	case *redis.Ring:
		server, err = c.GetShardClientForKey(key)
	}
	if err != nil {
		return ""
	}
	_, rest, _ := strings.Cut(server.Info(ctx, "memory").Val(), "maxmemory_policy:")
	policy, _, _ := strings.Cut(rest, "\r")
	return policy
}
