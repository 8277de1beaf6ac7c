package sim

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// simClient is what allot.New is given in place of a Redis client.
type simClient struct {
	redis.UniversalClient
	backend  remote.Backend
	clock    *clock.Clock
	leases   *leasesync.Leases
	portions *local.Portions
}

func (c *simClient) Simulate() (remote.Backend, *clock.Clock) { return c.backend, c.clock }

func (c *simClient) Inspect(leases *leasesync.Leases, portions *local.Portions) {
	c.leases, c.portions = leases, portions
}

// oneServer is the part of a backend that says it has a single, sound server.
type oneServer struct{ reach remote.Reach }

func (oneServer) Check(context.Context) error                 { return nil }
func (oneServer) Addr() string                                { return "simulated" }
func (oneServer) Locate(string) string                        { return "" }
func (oneServer) Servers() []remote.Server                    { return []remote.Server{{}} }
func (oneServer) RefreshTopology(context.Context, bool) error { return nil }

func (oneServer) Eviction(context.Context, remote.Server) (remote.Eviction, error) {
	return remote.Eviction{}, nil
}

func (oneServer) Sweep(context.Context, remote.Server) (time.Duration, error) {
	return local.Never, nil
}

func (s oneServer) Reach(name string) (tag int, reach remote.Reach) {
	if s.reach == remote.SameSlot {
		tag = int(crc32.ChecksumIEEE([]byte(name)) % 16384)
	}
	return tag, s.reach
}

// lateError is the script's refusal of a command that its sender has given up on.
type lateError struct{}

func (lateError) Error() string { return "ALLOTLATE" }
func (lateError) RedisError()   {}

// encode copies a command, which its node may change once it has given up on it.
func encode(c *remote.Command) script {
	s := script{receipt: c.Receipt}
	for _, step := range c.Steps {
		q := step.Request
		if q.Waiters != nil {
			q.Waiters = new(*q.Waiters)
			q.Waiters.Runs = slices.Clone(q.Waiters.Runs)
		}
		s.names, s.requests = append(s.names, step.Name), append(s.requests, q)
	}
	return s
}

// digest stands for what scripts say, apart from the names that their node drew by chance.
func digest(scripts []script) (sum uint64) {
	for _, s := range scripts {
		for i, q := range s.requests {
			sum = 31*sum + uint64(crc32.ChecksumIEEE([]byte(s.names[i]))) + uint64(q.Op)<<32 + uint64(q.Cost)<<40
			if q.Lease != nil {
				sum = 31*sum + uint64(q.Lease.Seq)
			}
		}
	}
	return sum
}

// repeat runs those requests again that a node may send twice: the ones about leases and splits.
func (w *simWire) repeat(scripts []script) {
	for _, s := range scripts {
		for i, q := range s.requests {
			if q.Lease != nil || q.Split != nil {
				w.redis.apply(local.NewTarget(s.names[i], q.Limit), q)
			}
		}
	}
}

func (w *simWire) Exec(_ context.Context, commands []*remote.Command) (answered []bool) {
	scripts, replies := make([]script, len(commands)), make([][]local.Reply, len(commands))
	for i, c := range commands {
		scripts[i] = encode(c)
	}
	err := w.trip(digest(scripts), func(isCopy, heard bool) {
		if isCopy {
			w.repeat(scripts)
			return
		}
		for i, s := range scripts {
			if got := w.redis.exec(s); heard {
				replies[i] = got
			}
		}
	})
	answered = make([]bool, len(commands))
	for i, c := range commands {
		c.Err = err
		if err == nil && replies[i] == nil {
			c.Err = lateError{}
		}
		answered[i] = c.Err == nil && c.Claim()
		if !answered[i] {
			continue
		}
		for n, step := range c.Steps {
			step.Reply, step.Err = replies[i][n], nil
		}
	}
	return answered
}

func (w *simWire) Lookup(_ context.Context, commands []*remote.Command) (answered []bool) {
	replies := make([][]local.Reply, len(commands))
	err := w.trip(3, func(_, heard bool) {
		for i, c := range commands {
			if got := w.redis.lookup(c.Receipt); heard {
				replies[i] = got
			}
		}
	})
	answered = make([]bool, len(commands))
	for i, c := range commands {
		answered[i] = err == nil && c.Claim()
		if !answered[i] {
			continue
		}
		for n, step := range c.Steps {
			step.Reply, step.Err = local.Reply{}, remote.ErrUnsent
			if replies[i] != nil {
				whole := &replies[i][n]
				step.Reply, step.Err = local.Reply{Granted: whole.Granted, Now: whole.Now, Stamp: whole.Stamp}, remote.ErrReplyLost
			}
		}
	}
	return answered
}

func (w *simWire) Beat(_ context.Context, _ remote.Server, p remote.Pulse) (beat remote.Beat, err error) {
	weather, _, _ := w.conditions(1)
	time.Sleep(weather.beatDelay)
	err = w.trip(1, func(_, heard bool) {
		if reply := w.redis.beat(p); heard {
			beat = reply
		}
	})
	return beat, err
}
