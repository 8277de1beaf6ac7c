package node

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/cmd/allot/internal/ledger"
)

// meter is a [redis.Hook] that counts every command while it is on, whether or
// not the command succeeds.
type meter struct {
	on      atomic.Bool
	traffic *ledger.Traffic
}

func (m *meter) count(commands int) {
	if m.on.Load() {
		m.traffic.Commands.Add(int64(commands))
		m.traffic.RoundTrips.Add(1)
	}
}

func (m *meter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.count(1)
		return next(ctx, cmd)
	}
}

func (m *meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		m.count(len(cmds))
		return next(ctx, cmds)
	}
}
