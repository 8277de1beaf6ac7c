package top

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Server is a Redis primary. Its memory and policy are zero if it does not tell them.
type Server struct {
	Addr      string `json:"addr"`
	Away      bool   `json:"away"`
	Micros    int64  `json:"latency_us,omitempty"` // a round trip from here
	Memory    uint64 `json:"memory_bytes,omitempty"`
	MaxMemory uint64 `json:"max_memory_bytes,omitempty"`
	Policy    string `json:"eviction_policy,omitempty"`
}

// evicts is false without a limit on memory, whatever the policy.
func (s Server) evicts() bool { return s.MaxMemory > 0 && s.Policy != "" && s.Policy != "noeviction" }

func (r *Reader) servers(ctx context.Context) []Server {
	servers := []Server{}
	switch c := r.client.(type) {
	case *redis.Client:
		servers = append(servers, probe(ctx, c))
	case *redis.ClusterClient:
		// This also renews the client's map, which finds a primary's successor. If there is
		// no map, reading the summaries fails.
		var mu sync.Mutex
		mapping, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_ = c.ForEachMaster(mapping, func(_ context.Context, primary *redis.Client) error {
			s := probe(ctx, primary)
			mu.Lock()
			defer mu.Unlock()
			servers = append(servers, s)
			return nil
		})
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Compare(a.Addr, b.Addr) })
	return servers
}

func probe(ctx context.Context, client *redis.Client) Server {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s := Server{Addr: client.Options().Addr}
	if s.Addr == "FailoverClient" { // go-redis does not tell which server Sentinel named
		s.Addr = "primary"
	}
	info := client.InfoMap(ctx, "memory") // first, so that connecting is not timed
	s.Memory, _ = strconv.ParseUint(info.Item("Memory", "used_memory"), 10, 64)
	s.MaxMemory, _ = strconv.ParseUint(info.Item("Memory", "maxmemory"), 10, 64)
	s.Policy = info.Item("Memory", "maxmemory_policy")

	began := time.Now()
	if s.Away = client.Time(ctx).Err() != nil; !s.Away {
		s.Micros = max(time.Since(began).Microseconds(), 1)
	}
	return s
}
