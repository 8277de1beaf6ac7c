package allot

import (
	"fmt"

	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/internal/hold"
	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file is where priorities and tenants meet the pipeline. A key gets a gate when a request
// with either finds it short. From then on all its requests pass the gate before they ask for
// tokens. internal/fair has the arithmetic, and sync/fairness.go the exchange between nodes.

// party is who a check is for.
func (c *Check) party() fair.Party {
	return fair.Party{Priority: c.Priority, Tenant: c.Tenant, Weight: c.Weight}
}

func (c *Check) badWeight() error {
	return fmt.Errorf("allot: rule %q: the weight, %d, must be from 0 to 10^12", c.Rule.name, c.Weight)
}

// passGates comes between stages 1 and 2. It reports whether no request has been refused.
func (c *call) passGates(items []item) (passed bool) {
	if c.mode == peeking {
		return true
	}
	passed = true
	for i := range items {
		req, res := &items[i].request, &items[i].result
		if res.hasAnswer() || res.account != nil || !fair.Divides(&req.policy.spec) {
			continue
		}
		gate := c.lim.gates.Find(res.home)
		if gate == nil || res.isCutOff() && !req.policy.onOutage.isShare() {
			continue
		}
		var refusal fair.Refusal
		if res.account, refusal = gate.Admit(c.now, &req.policy.spec, req.party, req.cost); res.account == nil {
			c.refuseOverShare(req, res, refusal)
			c.noteBacklog(gate, req, res)
			passed = false
		} else if req.waiters != nil {
			req.waiters.Runs = c.admitQueue(gate, req)
			req.waiters.BookAhead = 0 // a booking would take the reserve
		}
	}
	return passed
}

// admitQueue returns the front of a queue of waiters that a gate admits. It has admitted the first.
func (c *call) admitQueue(gate *fair.Gate, req *request) (admitted []local.Run) {
	const most = 4096 // waiters in one request
	count := 0
	for _, run := range req.waiters.Runs {
		part := local.Run{Cost: run.Cost}
		for ; part.Count < run.Count && count < most; count++ {
			if count > 0 {
				if account, _ := gate.Admit(c.now, &req.policy.spec, req.party, run.Cost); account == nil {
					break
				}
			}
			part.Count++
		}
		if part.Count > 0 {
			admitted = append(admitted, part)
		}
		if part.Count < run.Count {
			break
		}
	}
	return admitted
}

// isCutOff reports whether the request's record is on a server that is down.
func (res *result) isCutOff() bool {
	link := res.rule.lim.link
	return link != nil && !link.Up(res.Name)
}

func (c *call) refuseOverShare(req *request, res *result, refusal fair.Refusal) {
	if c.tryBlock(req, res); res.hasAnswer() {
		return
	}
	source := FromMemory
	if res.isCutOff() {
		source = FromFallback
	}
	res.answer(local.Verdict{Retry: refusal.Retry, Reset: refusal.Reset}, source, nowhere)
	res.overShare = true
	if c.mode == queueing {
		res.reply = &local.Reply{Retry: local.Ceil(refusal.Retry), QueueRoom: local.MaxTokens}
	}
	if c.lim.link != nil {
		c.lim.yielder.answered()
	}
}

// tellGates comes before stage 5. It tells each gate what is left of its key, and opens one where
// that is called for. It undoes the charge for a request without tokens: that of any other is for
// its grant to correct.
func (c *call) tellGates(items []item) {
	for i := range items {
		req, res := &items[i].request, &items[i].result
		if res.account == nil && req.party.IsPlain() {
			continue
		}
		if reading, ok := res.reading(); ok {
			c.tellGate(req, res, reading)
		}
		switch {
		case res.account == nil:
		case c.mode == queueing:
			res.account.Unserved(req.unservedInQueue(res))
		case res.denied() && res.verdict.Status == local.Open:
			res.account.Unserved(req.cost)
		case res.origin == nowhere:
			res.account.Correct(-req.cost)
		}
	}
}

// unservedInQueue is the tokens of the waiters that a request stood for, and has not served.
func (req *request) unservedInQueue(res *result) int64 {
	q := local.Request{Waiters: req.waiters}
	if res.reply == nil {
		return q.Tokens(q.Count())
	}
	return q.Tokens(q.Count()) - q.Tokens(res.reply.Granted)
}

func (c *call) tellGate(req *request, res *result, reading fair.Reading) {
	gates, limit := &c.lim.gates, &req.policy.spec
	gate := gates.Find(res.home)
	if gate == nil && reading.IsShort(limit) {
		gate = gates.Open(res.home, res.homeName())
	}
	if gate != nil {
		gate.Observe(c.now, limit, reading)
		c.noteBacklog(gate, req, res)
	}
}

// noteBacklog tells a gate of a denial whose caller waits.
func (c *call) noteBacklog(gate *fair.Gate, req *request, res *result) {
	if (c.mode == queueing || c.mode == awaiting) && res.denied() {
		gate.Backlog(c.now, req.party, res.verdict.Retry)
	}
}

// watchGate returns a function by which a waiter that a gate has refused hears that its tenant has freed a slot.
func (req *request) watchGate(home local.Key) func(resume func()) {
	gates, party := &req.rule.lim.gates, req.party
	return func(resume func()) {
		if gate := gates.Find(home); gate != nil {
			gate.OnRelease(party, resume)
		}
	}
}

// creditTenant gives the tokens of a hold's part back to its tenant's share, on this node.
func (l *Limiter) creditTenant(part *hold.Part) {
	if gate := l.gates.Find(shard.Home(part.Target).Key); gate != nil {
		gate.Find(part.Tenant).Correct(-part.Cost)
	}
}

func (res *result) homeName() string {
	if res.Limit.Whole != nil {
		return remote.HomeKey(res.Name)
	}
	return res.Name
}

// reading is what the answer to a request says of its key as a whole, if anything.
func (res *result) reading() (r fair.Reading, ok bool) {
	if !res.hasAnswer() || res.overShare || res.verdict.Status != local.Open || !fair.Divides(&res.policy.spec) {
		return r, false
	}
	r = fair.Reading{Left: res.verdict.Left, Reset: res.verdict.Reset, Part: 1}
	if res.trail.Place == shard.AtShard {
		r.Shards = res.trail.Shards()
		r.Left *= r.Shards
	}
	if res.source != FromFallback {
		return r, true
	}
	r.Part = float64(local.FullWeight) / float64(max(res.shareWeight(), local.FullWeight))
	return r, res.isCutOff() && res.policy.onOutage.isShare()
}

// dispatchNotice opens a gate for a record that another node has found contended, and passes on
// all other notices.
func (l *Limiter) dispatchNotice(notice remote.Notice) {
	switch {
	case notice.Kind != remote.Contended:
		l.noticed(notice)
	case l.ruleOf(remote.SubjectOf(notice.Record)) != nil:
		l.gates.Open(local.KeyOf(notice.Record), notice.Record)
	}
}
