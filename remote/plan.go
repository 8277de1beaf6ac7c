package remote

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

// A node has one key of receipts on a server, but on a cluster one in each slot that it uses.
const receiptLife, slotReceiptLife = 15 * time.Minute, time.Minute

// plan divides a lane's batch among as few commands as Redis allows.
func (n *session) plan(lane int, calls []*Call, now time.Duration) []*Command {
	k := n.link
	if n.takes[lane] == nil {
		n.takes[lane] = map[string]stepPlace{}
	}
	takes := n.takes[lane]
	defer clear(takes)

	date, seq := k.Clock.Instant(now).Date, n.seq.Add(1)
	commands, tags := make([]*Command, 0, 1), make([]int, 0, 8)
	for _, call := range calls {
		k.prepare(call, date)
		name, mayMerge := call.Steps[0].Name, len(calls) > 1 && mergeable(call)
		if like, found := takes[name]; found && mayMerge && like.join(call) {
			continue
		}

		tag, reach := k.Backend.Reach(name)
		if call.alone || reach == OwnKey {
			tag, reach = -1, OwnKey
		}
		i := slices.Index(tags, tag)
		if i < 0 || reach == OwnKey {
			i = len(commands)
			commands, tags = append(commands, &Command{sent: now}), append(tags, tag)
			if reach == SameServer {
				commands[i].Steps, commands[i].calls = make([]*Step, 0, len(calls)), make([]*Call, 0, len(calls))
			}
		}
		c := commands[i]
		if mayMerge {
			takes[name] = stepPlace{c, len(c.Steps)}
		}
		if c.add(call, reach) && c.Receipt.Key == "" {
			c.Receipt = Receipt{k.Space.own(n.receipts, tag), lane, seq, receiptLife}
			if reach == SameSlot || k.Transient {
				c.Receipt.Life = slotReceiptLife
			}
		}
	}
	n.server.markLasting(commands)
	return commands
}

// prepare completes the steps of a call that are about to be sent.
func (k *Link) prepare(call *Call, date local.Micros) {
	for i := range call.Steps {
		if step := &call.Steps[i]; !step.finished {
			step.Date = cmp.Or(step.Date, date)
			k.addLiveness(step)
			k.BeforeSend(step)
		}
	}
}

// add appends the steps of a call that have yet to run, and reports whether any needs a receipt.
func (c *Command) add(call *Call, reach Reach) (receipt bool) {
	c.calls = append(c.calls, call)
	for i := range call.Steps {
		if step := &call.Steps[i]; !step.finished {
			c.Steps = append(c.Steps, step)
			receipt = receipt || needsReceipt(&step.Request, reach)
		}
	}
	return receipt
}

// needsReceipt reports whether it is worth knowing what became of q, should its reply be
// lost. A renewal is made good by the next. On a cluster a receipt is a second key for nearly
// every request, so a take has one only if its tokens would not be back within an hour.
func needsReceipt(q *local.Request, reach Reach) bool {
	switch l := q.Limit; {
	case reach == OwnKey || q.Op == local.Take && q.Hold != nil: // a part is settled when it is due
		return false
	case q.Op == local.Take && reach == SameSlot:
		return l.Kind == local.Quota || l.Per > local.Day/24
	}
	return q.Op == local.Take || q.Op == local.Unbook || q.Op.MovesTokens()
}
