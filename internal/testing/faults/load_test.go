package faults

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
)

// load is callers that keep asking, and a record of what they were told.
type load struct {
	stop func()

	mu        sync.Mutex
	admitted  []audit.Admission
	fallback  int
	exhausted int
}

// startLoad runs a caller for each rule, with a pause between its requests, until
// stop, the end of the test, or for two minutes.
func startLoad(t *testing.T, pause time.Duration, rules []*allot.Rule, call func(*allot.Rule) (allot.Decision, error)) *load {
	running, cancel := context.WithTimeout(ctx, 2*time.Minute)
	var callers sync.WaitGroup
	l := &load{stop: func() { cancel(); callers.Wait() }}
	t.Cleanup(l.stop)
	for _, r := range rules {
		callers.Go(func() {
			for running.Err() == nil {
				before := time.Now()
				d, err := call(r)
				if err != nil {
					t.Error(err)
					return
				}
				l.record(d, audit.Admission{Before: before.UnixNano(), After: time.Now().UnixNano(), Cost: 1})
				if time.Sleep(pause); !d.Allowed {
					time.Sleep(2 * ms)
				}
			}
		})
	}
	return l
}

func allow(key string) func(*allot.Rule) (allot.Decision, error) {
	return func(r *allot.Rule) (allot.Decision, error) { return r.Allow(ctx, key) }
}

func (l *load) record(d allot.Decision, a audit.Admission) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.Allowed {
		l.admitted = append(l.admitted, a)
	}
	if d.Source == allot.FromFallback {
		l.fallback++
	} else if d.Reason == allot.Exhausted {
		l.exhausted++
	}
}

func (l *load) tally() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return tally{len(l.admitted), l.fallback}
}

func (l *load) ranOut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.exhausted > 0
}

// wantExact stops the load, and checks that it never fell back and never went over.
func (l *load) wantExact(t *testing.T, what string, limit audit.Limit) {
	t.Helper()
	l.stop()
	if excess := limit.Excess(l.admitted); excess > 0 || l.fallback > 0 || len(l.admitted) == 0 {
		t.Errorf("%s: %+v, with %d too many", what, l.tally(), excess)
	}
}
