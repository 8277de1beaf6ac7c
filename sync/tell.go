package leasesync

import (
	"slices"

	"github.com/allot/allot/local"
)

// Redis can only refund or reset usage that it knows of, and requests that are under
// way together may run in any order. So whatever takes usage off a record waits for
// the news of usage that went before it.

// news is a request under way that adds usage which has already been admitted.
type news struct {
	then []func() // called with r.mu held
}

// Tell sends news of usage, on the terms of Store.Send.
func (r *Reconciler) Tell(name string, q *local.Request, done func(*local.Reply, error)) bool {
	n := new(news)
	r.mu.Lock()
	r.news[name] = append(r.news[name], n)
	r.mu.Unlock()
	told := func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.news[name] = slices.DeleteFunc(r.news[name], func(o *news) bool { return o == n }); len(r.news[name]) == 0 {
			delete(r.news, name)
		}
		for _, then := range n.then {
			then()
		}
	}
	sent := r.send(name, q, func(reply *local.Reply, err error) {
		done(reply, err)
		told()
	})
	if !sent {
		told()
	}
	return sent
}

// Told returns a channel that is closed once the news of a record that is now under
// way has arrived, or failed to. It is nil if there is none.
func (r *Reconciler) Told(name string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	left := len(r.news[name])
	if left == 0 {
		return nil
	}
	told := make(chan struct{})
	for _, n := range r.news[name] {
		n.then = append(n.then, func() {
			if left--; left == 0 {
				close(told)
			}
		})
	}
	return told
}
