package remote

import (
	"context"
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
		cmds := make([]command, len(calls))
		pipe := s.client.Pipeline()
		for i, c := range calls {
			cmds[i] = newCommand(ctx, encode(c.Key, &c.Request, c.Date, withSource))
			_ = pipe.Process(ctx, cmds[i]) // it only queues
		}
		_, failure := pipe.Exec(ctx)

		var again []*Call
		for i, c := range calls {
			c.Reply, c.Err = result(cmds[i], failure)
			switch {
			case c.Err == nil && c.Reply.Status == local.OffDate:
				c.Date, c.Err = c.Reply.Now, errOffDate
			case redis.HasErrorPrefix(c.Err, "NOSCRIPT"):
				withSource = true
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

func result(cmd command, failure error) (local.Reply, error) {
	values, err := cmd.Result()
	if err == nil && len(values) == 0 {
		err = failure // the pipeline failed before it reached this command
	}
	if err != nil {
		return local.Reply{}, redact(err)
	}
	return decode(values)
}
