package waitq

import "github.com/allot/allot/local"

// rank is a caller's place in the order of service: by priority, then by fair share between the
// tenants of one key, then by arrival.
type rank struct {
	priority int
	pool     *pool   // nil without a tenant
	finish   float64 // on the pool's clock
	ticket   uint64
}

func (r rank) before(other rank) bool {
	switch {
	case r.priority != other.priority:
		return r.priority > other.priority
	case r.pool != nil && r.pool == other.pool && r.finish != other.finish:
		return r.finish < other.finish
	}
	return r.ticket < other.ticket
}

// pool is the tenants that wait for one key at one priority. By arrival alone, one with thousands
// of callers would leave the others nothing. So they take turns by self-clocked fair queueing: a
// tenant's next caller finishes cost/weight after its last, and the earliest finish goes first.
type pool struct {
	id      poolID
	clock   float64 // the finish of the last caller who passed
	tenants map[string]*tenant
}

type poolID struct {
	key      local.Key
	priority int
}

type tenant struct {
	pool   *pool
	name   string
	finish float64 // of its last caller who has been ranked
	lanes  int
}

// pools is the pools that have lanes.
type pools map[poolID]*pool

// join returns a tenant for a new lane, which must leave it again.
func (ps pools) join(id poolID, name string) *tenant {
	if ps[id] == nil {
		ps[id] = &pool{id: id, tenants: map[string]*tenant{}}
	}
	p := ps[id]
	if p.tenants[name] == nil {
		p.tenants[name] = &tenant{pool: p, name: name}
	}
	t := p.tenants[name]
	t.lanes++
	return t
}

func (ps pools) leave(t *tenant) {
	t.lanes--
	if t.lanes == 0 {
		delete(t.pool.tenants, t.name)
	}
	if len(t.pool.tenants) == 0 {
		delete(ps, t.pool.id)
	}
}

// schedule gives a rank its finish, some span after the tenant's last.
func (t *tenant) schedule(r *rank, span float64) {
	t.finish = max(t.finish, t.pool.clock) + span
	r.pool, r.finish = t.pool, t.finish
}
