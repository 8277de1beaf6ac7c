package redistest

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is three primaries, each with a third of the slots at first.
type Cluster struct {
	Primaries []*Server

	tb   testing.TB
	args []string
}

// StartCluster returns a cluster once it serves. A node is given up after 2 s of
// silence, and the others then serve on, unless args say otherwise.
func StartCluster(tb testing.TB, args ...string) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb, args: append([]string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--cluster-require-full-coverage", "no",
		"--cluster-replica-validity-factor", "0", "--repl-diskless-sync-delay", "0",
	}, args...)}
	const primaries = 3
	for i := range primaries {
		s := Start(tb, c.args...)
		add := []any{"cluster", "addslots"}
		for slot := i * slots / primaries; slot < (i+1)*slots/primaries; slot++ {
			add = append(add, slot)
		}
		s.Do(add...)
		s.Do("cluster", "set-config-epoch", i+1)
		c.introduce(s)
		c.Primaries = append(c.Primaries, s)
	}
	for _, s := range c.Primaries {
		Await(tb, "the cluster to form", func() bool {
			info := s.Do("cluster", "info")
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return c
}

func (c *Cluster) introduce(s *Server) {
	host, port := s.HostPort()
	for _, known := range c.Primaries {
		known.Do("cluster", "meet", host, port)
	}
}

// AddReplica gives a primary a replica, and returns it once it could take over.
func (c *Cluster) AddReplica(primary *Server) *Server {
	c.tb.Helper()
	replica, id := Start(c.tb, c.args...), primary.id()
	c.introduce(replica)
	for _, s := range c.Primaries {
		known := s.id()
		Await(c.tb, "the replica to meet the primaries", func() bool { return strings.Contains(replica.Do("cluster", "nodes"), known) })
	}
	replica.Do("cluster", "replicate", id)
	replica.CatchUp(primary)
	for _, s := range c.Primaries {
		Await(c.tb, "the primaries to know the replica", func() bool { return strings.Contains(s.Do("cluster", "nodes"), "slave "+id) })
	}
	return replica
}

func (s *Server) id() string { return s.Do("cluster", "myid") }

// Client returns a client with go-redis's default options, closed when tb ends.
func (c *Cluster) Client(tb testing.TB) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// Addrs returns the addresses of the primaries.
func (c *Cluster) Addrs() (addrs []string) {
	for _, s := range c.Primaries {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// Migrate moves a slot one key at a time, and calls pause between the steps.
func (c *Cluster) Migrate(slot int, from, to *Server, pause func()) {
	c.tb.Helper()
	source := from.Client(c.tb)
	defer source.Close()
	host, port := to.HostPort()
	to.Do("cluster", "setslot", slot, "importing", from.id())
	from.Do("cluster", "setslot", slot, "migrating", to.id())
	for {
		pause()
		keys, err := source.ClusterGetKeysInSlot(c.tb.Context(), slot, 1).Result()
		if err != nil {
			c.tb.Fatalf("redistest: %v", err)
		}
		if len(keys) == 0 {
			break
		}
		from.Do("migrate", host, port, keys[0], 0, patience.Milliseconds())
	}
	owner := to.id()
	others := slices.DeleteFunc(slices.Clone(c.Primaries), func(s *Server) bool { return s == from || s == to })
	for _, s := range append([]*Server{to, from}, others...) {
		s.Do("cluster", "setslot", slot, "node", owner)
	}
}

// AddPrimary starts another primary, and gives it the first primary's lowest slots.
func (c *Cluster) AddPrimary(slots int) *Server {
	c.tb.Helper()
	added := Start(c.tb, c.args...)
	c.introduce(added)
	id := added.id()
	for _, s := range c.Primaries {
		Await(c.tb, "the primaries to meet", func() bool {
			return strings.Contains(s.Do("cluster", "nodes"), id) && strings.Contains(added.Do("cluster", "info"), "cluster_state:ok")
		})
	}
	c.Primaries = append(c.Primaries, added)
	for slot := range slots {
		c.Migrate(slot, c.Primaries[0], added, func() {})
	}
	return added
}
