package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/envoy/internal/settings"
)

const (
	// startPatience is how long a start waits for a Redis that does not answer.
	startPatience = 2 * time.Second
	// checkInterval is how often a running server looks at Redis.
	checkInterval = time.Second
	// ioTimeout ends a read from a frozen server, so that a failover is noticed. No request waits that long.
	ioTimeout = time.Second
	// warmConnections are dialled ahead of need, since a TLS handshake can outlast a request's timeout.
	warmConnections = 4
)

// store is one Redis and the limiter on it.
type store struct {
	settings *settings.Redis
	client   redis.UniversalClient
	limiter  *allot.Limiter
}

// startLimiter fails if Redis shows that the settings are wrong, so that a rollout stops at the first
// replica. A Redis that is away, or may get better by itself, is only logged.
func (s *Server) startLimiter(ctx context.Context, set *settings.Redis, prefix string, away problem) (_ *allot.Limiter, err error) {
	st := &store{settings: set}
	if st.client, err = s.newRedisClient(set); err != nil {
		return nil, err
	}
	s.onClose(func() { _ = st.client.Close() })
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	// Connecting first keeps the limiter from taking a slow handshake for an outage.
	connected := st.isConnected(ctx)
	st.limiter, err = allot.New(st.client, allot.WithPrefix(prefix), allot.WithTimeout(s.settings.Timeout),
		allot.WithFleetSize(s.settings.FleetSize), allot.WithLogger(s.log), allot.WithMeterProvider(s.exporter.MeterProvider()))
	if err != nil {
		return nil, err
	}
	s.onClose(func() { _ = st.limiter.Close() })

	err = st.check(ctx)
	switch {
	case errors.Is(err, errWrongSettings):
		return nil, err
	case err != nil:
		s.log.Error("starting without Redis: until it works, each replica admits its share of every limit", "cause", err)
	default:
		st.awaitLimiter(ctx)
	}
	s.inBackground(func(ctx context.Context) error { return s.watchSettings(ctx, st) })
	if s.settings.HealthNeedsRedis {
		s.health.set(away, !connected)
		s.inBackground(func(ctx context.Context) error {
			return every(ctx, checkInterval, func() { s.health.set(away, !st.isConnected(ctx)) })
		})
	}
	return st.limiter, nil
}

func (s *Server) newRedisClient(set *settings.Redis) (redis.UniversalClient, error) {
	o := &redis.UniversalOptions{
		Addrs: set.Addrs, MasterName: set.Primary, DB: set.DB,
		Username: set.Auth.User, Password: set.Auth.Password,
		SentinelUsername: set.SentinelAuth.User, SentinelPassword: set.SentinelAuth.Password,
		PoolSize: set.PoolSize, MinIdleConns: min(warmConnections, set.PoolSize),
		DialTimeout: set.DialTimeout, ReadTimeout: max(ioTimeout, s.settings.Timeout), ContextTimeoutEnabled: true,
	}
	if set.UseTLS {
		var err error
		if o.Dialer, err = redisTLS(&s.settings.RedisTLS, set.DialTimeout, s.log); err != nil {
			return nil, fmt.Errorf("REDIS_TLS_*: %w", err)
		}
	}
	switch set.Type {
	case settings.Sentinel:
		return redis.NewFailoverClient(o.Failover()), nil
	case settings.Cluster:
		return redis.NewClusterClient(o.Cluster()), nil
	default:
		single := o.Simple()
		single.Network = set.Network
		return redis.NewClient(single), nil
	}
}

// watchSettings logs, once, a refusal that begins later or that an outage has hidden. The limiter logs only
// the first cause of an outage.
func (s *Server) watchSettings(ctx context.Context, st *store) error {
	told := false
	return every(ctx, checkInterval, func() {
		switch {
		case st.limiter.Stats().ServersAway == 0:
			told = false
		case !told:
			if err := st.check(ctx); errors.Is(err, errWrongSettings) {
				s.log.Error("Redis cannot be used: until it can, each replica admits its share of every limit", "cause", err)
				told = true
			}
		}
	})
}

func (st *store) isConnected(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	return st.client.Ping(ctx).Err() == nil
}

// awaitLimiter waits until the limiter too has found that Redis works, or ctx ends.
func (st *store) awaitLimiter(ctx context.Context) {
	for st.limiter.Stats().ServersAway > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

var errWrongSettings = errors.New("the settings do not fit this Redis")

// check tries all that the limiter needs of Redis. Its error says what to do, and wraps errWrongSettings if
// waiting will not help.
func (st *store) check(ctx context.Context) error {
	err := st.limiter.Ping(ctx)
	if err == nil || errors.Is(err, allot.ErrEvicts) { // the limiter warns of that itself
		return nil
	}
	variables := st.settings.Variables
	text, _, _ := strings.Cut(err.Error(), ": use redis.") // that is advice to a Go program
	cause := fmt.Sprintf("%sURL (%s): %s", variables, strings.Join(st.settings.Addrs, ","), text)
	if remedy := st.remedy(err); remedy != "" {
		return fmt.Errorf("%w: %s; %s", errWrongSettings, cause, remedy)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		cause += "; if it always hangs up, it may need " + variables + "TLS=true, or be a proxy such as twemproxy, which cannot run the scripts"
	}
	return errors.New(strings.ReplaceAll(cause, "WithTimeout", "ALLOT_TIMEOUT"))
}

// remedy returns what to change for an error that only a change can end, and otherwise "".
func (st *store) remedy(err error) string {
	variables := st.settings.Variables
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	switch {
	case redis.IsAuthError(err) && st.settings.Type == settings.Sentinel:
		return "check " + variables + "AUTH and " + variables + "SENTINEL_AUTH"
	case redis.IsAuthError(err):
		return "check " + variables + "AUTH"
	case redis.IsPermissionError(err), says("can't run this command"), says("ACL failure"):
		return "allow what the minimal ACL in docs/failures.md does, for the keys " + st.limiter.Prefix() + ":*"
	case says("node of a Redis Cluster"):
		return "set " + variables + "TYPE=cluster"
	case says("cluster support disabled"):
		return "set " + variables + "TYPE=single"
	case says("DB index is out of range"):
		return "name a database that it has"
	case says("unknown command"), says("unsupported command"):
		return "connect to Redis itself, and not to a proxy or a Sentinel, which cannot run the scripts"
	case isUntrusted:
		return "check REDIS_TLS_CACERT and REDIS_TLS_SKIP_HOSTNAME_VERIFICATION"
	}
	return ""
}

// every calls f after each interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, f func()) error {
	for {
		select {
		case <-time.After(interval):
			f()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
