package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
)

const (
	fleetSize = 4
	// peerTimeout is allot's default. Without it a peer's callers would hang.
	peerTimeout = 100 * time.Millisecond
)

// turns deals requests to the nodes, 4:3:2:1.
var turns = [...]int{0, 1, 2, 0, 1, 3, 0, 2, 1, 0}

// overload offers one key more than its limit, and has the answers audited.
type overload struct {
	limit     limit
	perSecond int
	outage    bool // Redis is frozen for the middle third
}

func (w overload) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	length, key := 15*s.sampleTime, allKeys().at(0)
	tune := func(o *redis.UniversalOptions) {
		if !c.keepsTime { // a script that is sent again may charge twice
			o.ContextTimeoutEnabled, o.MaxRetries = true, -1
		}
	}
	err = s.withFleet(ctx, c, w.limit, fleetSize, tune, func(f fleet) error {
		for _, lim := range f { // on another key, to connect and load scripts
			if _, _, err := lim.allow(ctx, allKeys().at(1)); err != nil {
				return err
			}
		}
		outage := make(chan error, 1)
		go func() { outage <- w.stage(ctx, s.redis, length/3) }()
		calls, err := pace(ctx, w.perSecond, length, func(i int) (bool, allot.Source, error) {
			ctx := ctx
			if !c.keepsTime {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, peerTimeout)
				defer cancel()
			}
			return f[turns[i%len(turns)]].allow(ctx, key)
		})
		if err := errors.Join(err, <-outage); err != nil {
			return err
		}
		if got = judge(w.limit, calls); w.outage {
			delete(got, fellBack) // it is no flaw here
		}
		return nil
	})
	return got, err
}

// stage freezes Redis after third, for as long again.
func (w overload) stage(ctx context.Context, redis *server, third time.Duration) error {
	if !w.outage {
		return nil
	}
	if err := sleep(ctx, third); err != nil {
		return err
	}
	if err := redis.freeze(true); err != nil {
		return err
	}
	return errors.Join(sleep(ctx, third), redis.freeze(false))
}

// judge compares calls with what an exact token bucket does at the same instants.
// Errors are counted twice over: as denials, and as admissions by a caller who
// fails open. Admissions by fallback count like any other.
func judge(l limit, calls []call) figures {
	slices.SortFunc(calls, func(a, b call) int { return cmp.Compare(a.before, b.before) })
	var (
		bucket            = audit.Bucket(l.n, l.per, l.n)
		exact             = bucket.Exact()
		due               float64
		admitted, errored []audit.Admission
		got               = figures{}
	)
	for _, c := range calls {
		if exact.Allow(int64(c.before), 1) {
			due++
		}
		switch a := (audit.Admission{Before: int64(c.before), After: int64(c.after), Cost: 1}); {
		case c.err != nil:
			errored = append(errored, a)
		case c.allowed:
			admitted = append(admitted, a)
		}
		if c.from == allot.FromFallback {
			got[fellBack]++
		}
		got[slowest] = max(got[slowest], (c.after-c.before).Seconds()*1000)
	}
	open := slices.Concat(admitted, errored)
	got[excess], got[ofExact] = float64(bucket.Excess(admitted)), 100*float64(len(admitted))/due
	got[openExcess], got[openOfExact] = float64(bucket.Excess(open)), 100*float64(len(open))/due
	got[failed] = 100 * float64(len(errored)) / float64(len(calls))
	return got
}
