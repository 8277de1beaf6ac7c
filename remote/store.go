package remote

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Backend is Redis as a [Store] presents it, or a simulation of that.
type Backend interface {
	Exec(ctx context.Context, commands []*Command) (answered []bool)
	Lookup(ctx context.Context, commands []*Command) (answered []bool)
	Beat(ctx context.Context, s Server, p Pulse) (Beat, error)
	List(ctx context.Context, c ListCall) (ListReply, error)
	Check(ctx context.Context) error
	Eviction(ctx context.Context, s Server) (Eviction, error)
	Sweep(ctx context.Context, s Server) (time.Duration, error)
	Broadcast(ctx context.Context, text string) error
	ReadNotices(ctx context.Context, after int64) (LogTail, error)
	ExchangeDemand(ctx context.Context, node string, exchanges []*DemandExchange)
	Listen(ctx context.Context, subscribed func(), receive func(Message)) error

	RefreshTopology(ctx context.Context, urgent bool) error
	Servers() []Server
	Locate(name string) string
	Reach(name string) (tag int, reach Reach)
	Addr() string
}

// Store runs requests on Redis, through any kind of client. It is safe for concurrent use.
type Store struct {
	client   redis.UniversalClient
	inner    redis.UniversalClient // what client wraps, or client itself
	space    Space
	answered atomic.Bool // whether any call has ever had a reply

	// What is known of the servers behind the client. Only one of these is ever set.
	cluster atomic.Pointer[slotMap]
	ring    atomic.Pointer[[]Server]
	proof   atomic.Pointer[proof]
}

// NewStore returns a store for one fleet. It does not touch Redis.
func NewStore(client redis.UniversalClient, space Space) *Store {
	return &Store{client: client, inner: unwrap(client), space: space}
}

// unwrap returns the client that a struct embeds. One that embeds it as an interface hides
// the methods that tell where a key lives.
func unwrap(client redis.UniversalClient) redis.UniversalClient {
	if v := reflect.Indirect(reflect.ValueOf(client)); v.Kind() == reflect.Struct {
		for field, value := range v.Fields() {
			if !field.Anonymous || !field.IsExported() || value.IsZero() {
				continue
			}
			if inner, ok := reflect.TypeAssert[redis.UniversalClient](value); ok {
				return unwrap(inner)
			}
		}
	}
	return client
}

// Addr is what to call the client's servers in a log.
func (s *Store) Addr() string {
	if c, ok := s.inner.(*redis.Client); ok {
		return c.Options().Addr
	}
	return "any"
}

// Exec runs commands in one pipeline. It sets the Err of each that failed. Of the others, it
// writes the replies to the steps if it is the first to claim them, and reports which those were.
func (s *Store) Exec(ctx context.Context, commands []*Command) (answered []bool) {
	calls := make([]*scriptCall, len(commands))
	for i, c := range commands {
		args, keys := encode(c)
		calls[i] = recordScript.call(ctx, keys, args)
	}
	s.pipeline(ctx, withIndexing(ctx, commands, calls)...)
	answered = make([]bool, len(commands))
	for i, c := range commands {
		var values []any
		values, c.Err = calls[i].Slice()
		answered[i] = c.Err == nil && c.Claim()
		if answered[i] {
			decode(c.Steps, values)
		}
	}
	return answered
}

// Lookup finds out from their receipts what became of commands whose replies never came. It
// writes that to the steps of those that it is the first to claim, and reports which those were.
func (s *Store) Lookup(ctx context.Context, commands []*Command) (answered []bool) {
	calls := make([]*scriptCall, len(commands))
	for i, c := range commands {
		calls[i] = receiptScript.callWith(ctx, []string{c.Receipt.Key}, c.Receipt.Lane, c.Receipt.Seq, c.Receipt.Life.Milliseconds())
	}
	s.pipeline(ctx, calls...)
	answered = make([]bool, len(commands))
	for i, c := range commands {
		receipt, err := calls[i].Text()
		answered[i] = err == nil && c.Claim()
		if answered[i] {
			decodeReceipt(c.Steps, receipt)
		}
	}
	return answered
}
