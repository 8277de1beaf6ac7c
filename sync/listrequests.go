package leasesync

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// lookupPage is how much of the list a node that lacks some reads with each lookup. A short list is
// then soon whole, and needs no further lookups.
const lookupPage = 100

// ErrListFull means that the fleet has [local.MaxBlocks] already.
var ErrListFull = errors.New("the list of blocks is full")

// ListRequest is a caller's request to the fleet list. Its results may be read once Done is closed.
type ListRequest struct {
	Done     chan struct{}
	Previous local.Ban // that a ban has replaced; zero if none
	Err      error

	ban       *local.Ban
	ids       []string
	withdrawn atomic.Bool
}

// Withdraw keeps the request from being sent, if it has not been.
func (r *ListRequest) Withdraw() { r.withdrawn.Store(true) }

// Ban writes a ban to the list, and then to the node's blocks.
func (m *Mirror) Ban(ban local.Ban) *ListRequest { return m.requests.add(&ListRequest{ban: &ban}) }

// Lookup brings the node's copy of some entries up to date.
func (m *Mirror) Lookup(ids ...string) *ListRequest { return m.requests.add(&ListRequest{ids: ids}) }

// listRequests gathers the requests that come during one call into the next.
type listRequests struct {
	mirror *Mirror

	mu      sync.Mutex
	queue   []*ListRequest
	sending bool
}

func (q *listRequests) add(r *ListRequest) *ListRequest {
	r.Done = make(chan struct{})
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, r)
	if !q.sending {
		q.sending = true
		go func() {
			for batch := q.next(); batch != nil; batch = q.next() {
				q.send(batch)
			}
		}()
	}
	return r
}

// next returns the requests for the next call, or nil if that ends the sending.
func (q *listRequests) next() (batch []*ListRequest) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) > 0 && len(batch) < writePage {
		if first := q.queue[0]; !first.withdrawn.Load() {
			batch = append(batch, first)
		}
		q.queue = q.queue[1:]
	}
	if batch == nil {
		q.queue, q.sending = nil, false
	}
	return batch
}

func (q *listRequests) send(batch []*ListRequest) {
	m := q.mirror
	var call remote.ListCall
	for _, r := range batch {
		call.Lookups = append(call.Lookups, r.ids...)
		if r.ban != nil {
			call.Writes = append(call.Writes, remote.BanEntry(*r.ban))
		}
	}
	if call.Lookups != nil && !m.IsWhole(m.Clock.Now()) {
		call.Page = lookupPage
	}
	reply, _, err := m.exchange(m.open, call)
	for _, r := range batch {
		r.Err = err
		if err == nil && r.ban != nil {
			r.Previous, _ = reply.Outcomes[0].Previous.Ban()
			if reply.Outcomes[0].Full {
				r.Err = ErrListFull
			}
			reply.Outcomes = reply.Outcomes[1:]
		}
		close(r.Done)
	}
}
