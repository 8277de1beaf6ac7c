package leasesync

import (
	"errors"
	"slices"

	"github.com/allot/allot/local"
)

// maxOutbox is the most requests that wait for a server's return. Further ones
// are dropped.
const maxOutbox = 10_000

type letter struct {
	name    string
	request local.Request
}

// Post sends a request whose reply nobody waits for, at most once. If its server
// is away, it is sent on the server's return. It reports false if there is no room
// to keep it until then.
func (r *Reconciler) Post(name string, q local.Request) bool {
	if q.Op == local.Refund && r.Told(name) != nil {
		return r.keep(letter{name, q}) // by the next tick, the news will have arrived
	}
	return r.post(name, q)
}

func (r *Reconciler) post(name string, q local.Request) bool {
	send := r.send
	if q.Op == local.Charge || q.Op == local.Repay {
		send = r.Tell
	}
	done := func(_ *local.Reply, err error) {
		if errors.Is(err, ErrUnsent) {
			r.keep(letter{name, q})
		}
	}
	return send(name, &q, done) || r.keep(letter{name, q})
}

func (r *Reconciler) keep(l letter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.outbox) == maxOutbox {
		return false
	}
	r.outbox = append(r.outbox, l)
	r.busy()
	return true
}

func (r *Reconciler) emptyOutbox() (more bool) {
	var ready []letter
	r.mu.Lock()
	r.outbox = slices.DeleteFunc(r.outbox, func(l letter) bool {
		if len(ready) == perTick || !r.Store.Up(l.name) {
			return false
		}
		ready = append(ready, l)
		return true
	})
	if more = len(r.outbox) > 0; !more {
		r.outbox = nil
	}
	r.mu.Unlock()
	for _, l := range ready {
		r.post(l.name, l.request)
	}
	return more
}
