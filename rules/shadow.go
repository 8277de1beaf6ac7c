package rules

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/manualtime"
)

// headStart is how long a request's rules are charged in turn, before the shadow rules that
// are left all start at once.
const headStart = time.Millisecond

// trial charges one request to its shadow rules. Each is charged by itself, since its denial
// must not stop the others, and only if the enforced rules allow the request.
//
// While answers are quick, the caller charges them in turn after the enforced rules. That
// needs no goroutine, and costs a denied request nothing. But if Redis is far or away, each
// would add a wait of its own. So after headStart, those that have not begun start early and
// wait side by side. They take reservations, which are cancelled if the request is denied.
type trial struct {
	set   *Set
	ctx   context.Context
	timer *time.Timer // nil on manual time, which stands still during a request

	mu      sync.Mutex
	waiting []Hit                 // not yet begun
	early   []<-chan shadowAnswer // one for each that started early; final once none is waiting
}

// shadowAnswer is what a shadow rule has said.
type shadowAnswer struct {
	hit         Hit
	decision    allot.Decision
	reservation *allot.Reservation // nil if it was denied, or needed none
	err         error
}

// startTrial returns nil if none of the hits is of a shadow rule. Otherwise the caller must
// end the trial with finish or cancel.
func (s *Set) startTrial(ctx context.Context, hits []Hit) *trial {
	var shadows []Hit
	for i := range hits {
		if hits[i].Shadow {
			shadows = append(shadows, hits[i])
		}
	}
	if shadows == nil {
		return nil
	}
	t := &trial{set: s, ctx: ctx, waiting: shadows}
	if !manualtime.IsDriven(s.lim) {
		t.timer = time.AfterFunc(headStart, t.startEarly)
	}
	return t
}

func (t *trial) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (t *trial) startEarly() {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx := context.WithoutCancel(t.ctx) // a call that is given up leaves no reservation to cancel
	for _, hit := range t.waiting {
		answer := make(chan shadowAnswer, 1)
		t.early = append(t.early, answer)
		go func() { answer <- t.reserve(ctx, hit) }()
	}
	t.waiting = nil
}

func (t *trial) reserve(ctx context.Context, hit Hit) shadowAnswer {
	a := shadowAnswer{hit: hit}
	a.reservation, a.decision, a.err = t.set.lim.Reserve(ctx, hit.Check)
	return a
}

// next takes a hit that has not begun, if there is one.
func (t *trial) next() (hit Hit, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 {
		return Hit{}, false
	}
	hit, t.waiting = t.waiting[0], t.waiting[1:]
	return hit, true
}

// finish adds the shadow rules' denials and slots to the result of an allowed request.
func (t *trial) finish(result *Result) {
	for hit, found := t.next(); found; hit, found = t.next() {
		a := shadowAnswer{hit: hit}
		if hit.rule.holds {
			a = t.reserve(t.ctx, hit)
		} else {
			a.decision, a.err = t.set.lim.AllowAll(t.ctx, hit.Check)
		}
		t.record(result, a)
	}
	t.stopTimer()
	for i, answer := range t.early {
		select {
		case a := <-answer:
			t.record(result, a)
		case <-t.ctx.Done():
			t.undo(t.early[i:])
			return
		}
	}
}

func (t *trial) record(result *Result, a shadowAnswer) {
	switch {
	case a.err != nil: // a shadow rule fails no request
	case !a.decision.Allowed:
		result.Shadowed = append(result.Shadowed, a.decision)
		t.set.report(a.hit.rule, a.hit.Key, a.decision)
	case a.hit.rule.holds:
		result.slots = append(result.slots, slot{a.reservation, a.hit.Rule})
	}
}

// cancel ends the trial of a request that was not allowed. It does not wait.
func (t *trial) cancel() {
	t.stopTimer()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = nil
	t.undo(t.early)
}

// undo gives back, in the background, what the rules that started early have taken.
func (t *trial) undo(early []<-chan shadowAnswer) {
	for _, answer := range early {
		go func() {
			a := <-answer
			_ = a.reservation.Cancel(t.ctx) // at worst a shadow rule counts one request too many
		}()
	}
}

const shadowLogEvery = time.Minute

// shadow is what a shadow rule has not yet logged.
type shadow struct {
	denials atomic.Int64
	logged  atomic.Int64 // in Unix seconds
}

// report counts a denial of a shadow rule. A line in the log names the key of the latest.
func (s *Set) report(r *rule, key string, d allot.Decision) {
	r.shadow.denials.Add(1)
	now, last := time.Now().Unix(), r.shadow.logged.Load()
	if now-last >= int64(shadowLogEvery/time.Second) && r.shadow.logged.CompareAndSwap(last, now) {
		s.log.Info("allot: a shadow rule would have denied requests",
			"rule", r.name, "key", r.show(key), "requests", r.shadow.denials.Swap(0), "reason", d.Reason.String())
	}
}
