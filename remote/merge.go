package remote

import "github.com/allot/allot/local"

// The takes of one batch that ask the same of one record go to Redis as one step, for that many
// requests. A key that cannot be leased, such as the stock in a flash sale, then costs Redis
// one request a round trip, however many callers it has.

// mergeable reports whether a call is a take that its like may share a step with.
func mergeable(c *Call) bool {
	q := &c.Steps[0].Request
	return len(c.Steps) == 1 && !c.alone && q.Op == local.Take && q.Waiters == nil && q.Member == "" && !q.Tentative
}

// stepPlace is where a step is in a batch.
type stepPlace struct {
	command *Command
	index   int
}

// join has the step at p stand for the step of call too, if they ask the same. It reports whether
// it does.
func (p stepPlace) join(call *Call) bool {
	shared, step := p.command.Steps[p.index], &call.Steps[0]
	first := shared
	if shared.merged != nil {
		first = shared.merged[0]
	}
	if step.Request != first.Request || step.Date != first.Date {
		return false
	}
	if shared == first {
		shared = &Step{Name: first.Name, Request: first.Request, Date: first.Date, merged: []*Step{first}}
		shared.Request.Waiters = &local.Waiters{Runs: []local.Run{{Cost: first.Request.Cost, Count: 1}}}
		p.command.Steps[p.index] = shared
	}
	shared.merged = append(shared.merged, step)
	shared.Request.Waiters.Runs[0].Count++
	p.command.calls = append(p.command.calls, call)
	return true
}

// shareOutcome gives each of the steps that s stands for the outcome that it would have had by
// itself. Only the time until all is back is that of the last.
func (s *Step) shareOutcome() {
	for i, step := range s.merged {
		step.Reply, step.Err = s.Reply, s.Err
		reply, grantedLater := &step.Reply, s.Reply.Granted-int64(i)-1
		reply.Granted, reply.QueueRoom = 0, 0
		if grantedLater >= 0 {
			reply.Granted, reply.Retry = 1, 0
			reply.Left += grantedLater * step.Request.Cost
		}
	}
}
