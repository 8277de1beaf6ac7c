package top

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/remote"
)

// callTimeout bounds each call, so that a cluster's frozen primary leaves time to ask the others.
const callTimeout = 2 * time.Second

// Reader reads a fleet. It writes nothing, and is not counted as a node.
type Reader struct {
	client redis.UniversalClient
	store  *remote.Store
	prefix string
}

// NewReader returns a reader, which adds a hook to client.
func NewReader(client redis.UniversalClient, prefix string) *Reader {
	client.AddHook(impatience{})
	return &Reader{client, remote.NewStore(client, remote.NewSpace(prefix)), prefix}
}

// Read returns the fleet as it is now, if any of its servers answers.
func (r *Reader) Read(ctx context.Context) (Fleet, error) {
	servers := make(chan []Server, 1)
	go func() { servers <- r.servers(ctx) }()
	summaries, err := r.store.Summaries(ctx)
	if err != nil {
		return Fleet{}, err
	}
	f := addUp(summaries)
	f.Prefix, f.Time, f.Servers = r.prefix, time.Now(), <-servers
	return f, nil
}

// impatience applies callTimeout.
type impatience struct{}

func (impatience) DialHook(next redis.DialHook) redis.DialHook { return next }

func (impatience) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return bounded(next) }

func (impatience) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return bounded(next)
}

func bounded[T any](call func(context.Context, T) error) func(context.Context, T) error {
	return func(ctx context.Context, commands T) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return call(ctx, commands)
	}
}
