// Package source gets the service's rules, from a directory of YAML files or from an xDS server,
// and follows changes to them.
package source

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/allot/allot/envoy/internal/config"
)

// Receiver is given the outcome of each load, one at a time. After an error, the last
// configuration stays in force.
type Receiver func(*config.Config, error)

func orDefault(log *slog.Logger) *slog.Logger { return cmp.Or(log, slog.Default()) }

// sleep waits, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
