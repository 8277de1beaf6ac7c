package hold

import (
	"cmp"
	"sync"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file settles the parts that are due. A request that they matter to has that done at once.
// Each node also does it soon after they fall due, for the records that it has heard from, so that
// a backlog does not await the first request after a quiet spell.

const (
	// watchDelay is about how long after a part is due a node looks unasked. It varies, so that as
	// a rule one node has done the work before the others begin.
	watchDelay = 200 * time.Millisecond

	// unreachableDelay is how soon a part is due again whose hold's record could not be asked.
	unreachableDelay = local.Second / 2
)

// watches is the records that are known to have parts.
type watches struct {
	mu      sync.Mutex
	records map[local.Key]*watch
	stopped bool
}

type watch struct {
	target local.Target
	due    local.Micros // on the record's clock; zero if it has no parts
	timer  *time.Timer
	batch  *batch // nil unless one is under way
}

// batch is one round of settling a record's due parts.
type batch struct {
	done chan struct{}
	err  error
}

// Observe takes in the reply of a record that has parts, or has just had some.
func (k *Keeper) Observe(target local.Target, reply *local.Reply) {
	ws := &k.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.records[target.Key]
	if w == nil && reply.Due != 0 && (len(ws.records) < k.MaxWatched || reply.Overdue() > 0) {
		w = ws.add(target)
	}
	if w == nil || w.due == reply.Due {
		return
	}
	w.target, w.due = target, reply.Due
	wait := max(reply.Due-reply.Now, 0).Duration() + k.Clock.Jitter(watchDelay)
	switch {
	case w.due == 0:
		ws.removeIfIdle(w)
	case w.timer == nil:
		w.timer = time.AfterFunc(wait, func() { k.begin(target.Key, nil) })
	default:
		w.timer.Reset(wait)
	}
}

// SettleDue waits for some of each record's due parts to be settled, and reports whether they were.
func (k *Keeper) SettleDue(b *remote.Budget, records ...local.Target) bool {
	batches := make([]*batch, len(records))
	for i, target := range records {
		batches[i] = k.begin(target.Key, &target)
	}
	for _, next := range batches {
		if next == nil || b.Await(next.done) != nil || next.err != nil {
			return false
		}
	}
	return true
}

// begin returns a record's batch, which it starts unless one is under way. It returns nil after
// Stop, or if the record is no longer watched and there is no target.
func (k *Keeper) begin(key local.Key, target *local.Target) *batch {
	ws := &k.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.records[key]
	if w == nil && target != nil {
		w = ws.add(*target)
	}
	if w == nil {
		return nil
	}
	if w.batch == nil {
		k.start(w)
	}
	return w.batch
}

// start runs batches for as long as they find parts. It needs the lock.
func (k *Keeper) start(w *watch) {
	current, target := &batch{done: make(chan struct{})}, w.target
	w.batch, w.due = current, 0 // the replies will tell
	go func() {
		defer close(current.done)
		var found int
		found, current.err = k.settleBatch(target)
		ws := &k.watches
		ws.mu.Lock()
		defer ws.mu.Unlock()
		w.batch = nil
		if found == local.PartsAtOnce && current.err == nil && !ws.stopped {
			k.start(w)
		} else if w.due == 0 {
			ws.removeIfIdle(w)
		}
	}()
}

// settleBatch asks what has become of the holds of a record's first due parts, and settles those.
func (k *Keeper) settleBatch(target local.Target) (found int, err error) {
	b := k.budget()
	reply, err := k.Records.SendToTokens(target, local.Request{Op: local.ListParts, Hold: new(local.HoldArgs)})(&b)
	if err != nil {
		return 0, err
	}
	parts, err := local.ReadParts(reply.Text)
	calls := make([]Call, len(parts))
	for i, part := range parts {
		attempt, id := readTicket(part.Ticket)
		calls[i] = k.send(id, local.CheckHold, local.HoldArgs{Ticket: attempt})
	}
	b = k.budget()
	outcomes := make([]outcome, len(parts))
	for i, part := range parts {
		outcomes[i].Part = Part{Target: target, HoldPart: part}
		switch reply, err := calls[i](&b); {
		case err != nil:
			outcomes[i].state, outcomes[i].dueIn = local.Held, unreachableDelay
		case reply.Granted > 0: // or else its attempt has lost the id
			outcomes[i].state, outcomes[i].dueIn = reply.Hold, reply.TTL
		}
	}
	b = k.budget()
	return len(parts), cmp.Or(err, k.settle(&b, outcomes))
}

// Stop ends the watching.
func (k *Keeper) Stop() {
	ws := &k.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.stopped = true
	for _, w := range ws.records {
		w.stopTimer()
	}
	ws.records = nil
}

// add returns nil after Stop.
func (ws *watches) add(target local.Target) *watch {
	if ws.stopped {
		return nil
	}
	if ws.records == nil {
		ws.records = map[local.Key]*watch{}
	}
	w := &watch{target: target}
	ws.records[target.Key] = w
	return w
}

func (ws *watches) removeIfIdle(w *watch) {
	if w.batch != nil {
		return
	}
	w.stopTimer()
	delete(ws.records, w.target.Key)
	if len(ws.records) == 0 {
		ws.records = nil
	}
}

func (w *watch) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
