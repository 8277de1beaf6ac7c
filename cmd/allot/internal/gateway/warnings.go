package gateway

import (
	"context"
	"log/slog"
	"time"

	"github.com/allot/allot"
)

// WarnOfConcurrency logs each of lim's concurrency rules once, until ctx ends. It keeps
// looking, since a reload may bring more.
func WarnOfConcurrency(ctx context.Context, lim *allot.Limiter, log *slog.Logger) {
	warned := map[string]bool{}
	for {
		for _, r := range lim.Stats().Rules {
			if r.Limit.Kind() == allot.KindConcurrency && !warned[r.Name] {
				warned[r.Name] = true
				log.Warn("allot: a concurrency rule does not limit requests in progress here: a gateway cannot see them end", "rule", r.Name)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
	}
}
