package remote

import (
	"slices"
	"time"

	"github.com/allot/allot/local"
)

// queue is the calls that wait for a lane. While one batch can hold them all, they leave as they
// came. Further ones wait in flows that take turns, so that a flood of calls for one rule does not
// hold up the others.
//
// The calls to a record keep their order. Only one for several records may pass, or be passed by,
// a call of another flow, as any may when their batches are under way together.
type queue struct {
	timeout time.Duration // of the callers

	front   []*Call // they leave first
	flows   map[flowID]*flow
	turns   []*flow            // the same flows, the next to be served first
	records map[string]backlog // of the calls in flows that are for one record
	size    int
}

// backlog is where the calls to one record wait, and how many they are.
type backlog struct {
	flow  *flow
	calls int
}

// add queues a call, and reports whether there was room. A short flow always has room.
func (q *queue) add(c *Call, batchSteps int) bool {
	if len(q.turns) == 0 && len(q.front) < batchSteps {
		q.front = append(q.front, c)
		q.size++
		return true
	}
	f := q.flowFor(c)
	if q.size >= maxQueue && len(f.calls) >= maxBatch {
		return false
	}
	f.add(c)
	q.size++
	if name, ok := c.onlyRecord(); ok {
		q.records[name] = backlog{f, q.records[name].calls + 1}
	}
	return true
}

// flowFor returns the flow that c must wait in, which it starts if need be.
func (q *queue) flowFor(c *Call) *flow {
	if name, ok := c.onlyRecord(); ok && q.records[name].calls > 0 {
		return q.records[name].flow
	}
	var id flowID
	for i := range c.Steps {
		id.rules = id.rules.with(c.Steps[i].Name)
		id.renewals = c.Steps[i].Request.Op == local.Renew
	}
	if f := q.flows[id]; f != nil {
		return f
	}
	if q.flows == nil {
		q.flows, q.records = map[flowID]*flow{}, map[string]backlog{}
	}
	f := &flow{id: id, pace: newPace(q.timeout)}
	q.flows[id] = f
	q.turns = append(q.turns, f)
	return f
}

// take removes the next batch, in which withdrawn calls take no room. It may keep the memory of spare.
func (q *queue) take(spare []*Call, batchSteps int) (batch []*Call, steps int) {
	size := 0
	for ; size < len(q.front) && steps < batchSteps; size++ {
		steps += q.front[size].liveSteps()
	}
	batch = q.front
	if size == len(batch) {
		q.front = spare[:0]
	} else {
		batch, q.front = batch[:size:size], batch[size:]
	}
	q.size -= size
	if len(q.turns) == 0 {
		return batch, steps
	}
	for now := time.Now(); len(q.turns) > 0 && steps < batchSteps; {
		c := q.takeTurn(now)
		batch = append(batch, c)
		steps += c.liveSteps()
	}
	return batch, steps
}

// takeTurn removes the first call of the flow whose turn it is.
func (q *queue) takeTurn(now time.Time) *Call {
	f := q.turns[0]
	c := f.take(now)
	q.forget(c)
	if len(f.calls) > 0 {
		q.turns = append(q.turns[1:], f)
	} else {
		q.turns = q.turns[1:]
		q.end(f)
	}
	return c
}

// forget follows the removal of a call from its flow.
func (q *queue) forget(c *Call) {
	q.size--
	name, ok := c.onlyRecord()
	if !ok {
		return
	}
	if b := q.records[name]; b.calls > 1 {
		q.records[name] = backlog{b.flow, b.calls - 1}
	} else {
		delete(q.records, name)
	}
}

// end drops a flow that is empty. With the last go the maps, which would never shrink.
func (q *queue) end(f *flow) {
	delete(q.flows, f.id)
	if len(q.flows) == 0 {
		q.flows, q.records = nil, nil
	}
}

// removeIf takes out and returns the calls that match.
func (q *queue) removeIf(match func(*Call) bool) (removed []*Call) {
	q.front = slices.DeleteFunc(q.front, func(c *Call) bool {
		if !match(c) {
			return false
		}
		removed = append(removed, c)
		q.size--
		return true
	})
	q.turns = slices.DeleteFunc(q.turns, func(f *flow) bool {
		f.calls = slices.DeleteFunc(f.calls, func(w waitingCall) bool {
			if !match(w.Call) {
				return false
			}
			removed = append(removed, w.Call)
			q.forget(w.Call)
			return true
		})
		if len(f.calls) > 0 {
			return false
		}
		q.end(f)
		return true
	})
	return removed
}

// liveSteps is how many steps a queued call would send.
func (c *Call) liveSteps() int {
	if c.state.Load() == withdrawn {
		return 0
	}
	return len(c.Steps)
}

// onlyRecord returns the name of the record that all of a call's steps are for, if there is one.
func (c *Call) onlyRecord() (name string, ok bool) {
	for i := range c.Steps {
		if i > 0 && c.Steps[i].Name != name {
			return "", false
		}
		name = c.Steps[i].Name
	}
	return name, true
}
