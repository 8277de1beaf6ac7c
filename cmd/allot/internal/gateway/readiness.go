package gateway

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/allot/allot/cmd/allot/internal/target"
)

const (
	probeInterval = time.Second
	// probation is how long a gateway that starts in an outage can still be found misconfigured.
	// It covers a network or a sidecar that comes up after the gateway.
	probation = 30 * time.Second
)

// Probe tries Redis. An error that wraps [target.ErrMisconfigured] blames a setting, and any
// other an outage.
type Probe func(context.Context) error

// AwaitRedis holds the gateway back from being ready while probe blames a setting, so that a
// bad secret stops a rollout. It returns after the first probe, and goes on in the background.
//
// The gateway is ready for good once Redis has accepted it, or has been away for the whole
// probation. A later fault, such as a rotated password, hits all gateways together: they
// would all leave the load balancer, though each can still decide.
func (g *Gateway) AwaitRedis(ctx context.Context, probe Probe) {
	r := &g.readiness
	if r.note(probe(ctx), time.Now()) {
		return
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(probeInterval):
			}
			if err := probe(ctx); ctx.Err() != nil || r.note(err, time.Now()) {
				return
			}
		}
	}()
}

// readiness is what the probes of a starting gateway have found.
type readiness struct {
	log       *slog.Logger
	fault     atomic.Pointer[error] // the wrong setting; nil while the gateway is ready
	awaySince time.Time             // of the first probe that found an outage
}

// note takes the result of a probe, and reports whether the gateway is now ready for good.
func (r *readiness) note(err error, now time.Time) (settled bool) {
	switch {
	case err == nil:
		if r.fault.Swap(nil) != nil {
			r.log.Info("allot: ready; Redis accepts this gateway")
		}
		return true
	case errors.Is(err, target.ErrMisconfigured):
		if r.fault.Swap(&err) == nil {
			r.log.Error("allot: not ready", "cause", err.Error())
		}
		return false
	case r.fault.Load() != nil: // an outage does not mend a wrong setting
		return false
	case r.awaySince.IsZero():
		r.awaySince = now
		r.log.Warn("allot: starting though Redis is not fit for use", "cause", err.Error())
	}
	return now.Sub(r.awaySince) >= probation
}
