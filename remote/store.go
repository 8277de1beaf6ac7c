package remote

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// Call is one request to one record, and its outcome.
type Call struct {
	Key     string
	Request local.Request
	Date    local.Micros // the sender's idea of Redis's time, for a calendar window

	Reply local.Reply
	Err   error
	Done  func(*Call) // called once, by a Pipe; it must not block

	state    atomic.Uint32
	deferred uint8 // how often a Pipe has put it off
}

// Store runs requests on Redis, through any kind of client.
type Store struct {
	client redis.UniversalClient
	space  Space
	mapped atomic.Bool // whether a cluster client knows its slots
	owners *owners     // nil unless it is a cluster client

	grouping grouping
}

// NewStore returns a store for one fleet. It does not touch Redis.
func NewStore(client redis.UniversalClient, space Space) *Store {
	s := &Store{client: client, space: space}
	if c, ok := client.(*redis.ClusterClient); ok {
		s.owners = &owners{client: c}
	}
	return s
}

// Exec runs calls in one pipeline, and sets the Reply or Err of each. A script
// is sent again only when Redis has said that it did not run it.
func (s *Store) Exec(ctx context.Context, calls []*Call) {
	const attempts = 4
	withSource := false
	for attempt := 1; len(calls) > 0; attempt++ {
		s.send(ctx, s.group(ctx, calls), withSource)
		var again []*Call
		for _, c := range calls {
			switch {
			case c.Err == nil && c.Reply.Status == local.OffDate:
				c.Date, c.Err = c.Reply.Now, errOffDate
			case redis.HasErrorPrefix(c.Err, "NOSCRIPT"):
				withSource = true
			case errors.Is(c.Err, errAlone):
			default:
				continue
			}
			again = append(again, c)
		}
		if calls = again; attempt == attempts {
			return
		}
	}
}

// Yield lets other goroutines run.
func (*Store) Yield() { runtime.Gosched() }

// send runs one command for each group of calls, in one pipeline.
func (s *Store) send(ctx context.Context, groups [][]*Call, withSource bool) {
	cmds := make([]command, len(groups))
	pipe := s.client.Pipeline()
	for i, group := range groups {
		if c := group[0]; len(group) == 1 {
			cmds[i] = newCommand(ctx, encode(c.Key, &c.Request, c.Date, withSource))
		} else {
			cmds[i] = newCommand(ctx, encodeGroup(group, withSource))
		}
		_ = pipe.Process(ctx, cmds[i]) // it only queues
	}
	_, failure := pipe.Exec(ctx)

	for i, group := range groups {
		values, err := cmds[i].Result()
		if err == nil && len(values) == 0 {
			err = failure // the pipeline failed before it reached this command
		}
		switch c := group[0]; {
		case len(group) > 1:
			s.decodeGroup(group, values, redact(err))
		case err != nil:
			c.Reply, c.Err = local.Reply{}, redact(err)
		default:
			c.Reply, c.Err = decode(values)
		}
	}
}
