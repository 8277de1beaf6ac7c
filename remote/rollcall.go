package remote

import (
	"strings"
	"time"

	"github.com/allot/allot/local"
)

// A roll call asks every node to report what it has spent of some records, and tells the asker when
// all have. A record cannot tell that: a lease that has reported looks like one that has not. The
// nodes answer by adding their names to a short-lived set in Redis. A notice in return would reach
// all nodes but a Transient asker.

// rollLimit is that of the set of answers.
var rollLimit = &local.Limit{Kind: local.Distinct, N: 1_000_000, Burst: 1_000_000, Per: 2 * local.Second}

const (
	// An asker looks at the answers after firstRollPause, and then ever less often.
	firstRollPause = 500 * time.Microsecond
	// rollPatience is the longest that it waits, however long its timeout.
	rollPatience = time.Second
)

// RollCall is one node's request for the others' reports.
type RollCall struct {
	ID      string // never used again
	Records []string
}

// roll names the set of answers. No rule has an empty name.
func (s Space) roll(id string) string { return s.Key("", rollLimit, id) }

// CallRoll sends a roll call, and waits for the other nodes to answer: at least so many, should the
// node not have heard of them all yet. It gives up once half of the budget is spent.
func (k *Link) CallRoll(b *Budget, call RollCall, atLeast int64) {
	words := []string{call.ID}
	for _, record := range call.Records {
		words = append(words, record[len(k.Space):]) // which leaves no white space
	}
	began := k.Clock.Now()
	k.Notify(Notice{Kind: Report, Record: strings.Join(words, " ")})
	for expected := max(k.peers(b), atLeast); expected > 0 && k.CanNotify(); {
		waited := k.Clock.Now() - began
		if waited >= rollPatience || b.HalfSpent() || !b.Pause(max(waited/4, firstRollPause)) || k.answers(b, call.ID) >= expected {
			return
		}
	}
}

// peers is the number of other nodes that follow notices.
func (k *Link) peers(b *Budget) int64 {
	if !k.Transient {
		return k.FleetSize() - 1
	}
	k.awaitRoster(b, k.Space.noticeLog(), k.Timeout/4)
	if r := k.server(k.Space.noticeLog()).roster.Load(); r != nil {
		return r.nodes
	}
	return 0
}

// answers is the number of nodes that are known to have answered a roll call.
func (k *Link) answers(b *Budget, id string) int64 {
	p := NewPending()
	p.Add(k.Space.roll(id), &local.Request{Op: local.Peek, Limit: rollLimit, Cost: 1})
	k.Send(p, k.Clock.Now())
	if k.Wait(b, p) != nil || p.Steps[0].Err != nil {
		return 0
	}
	return rollLimit.Burst - p.Steps[0].Reply.Left
}

// ReadRollCall returns the roll call in a notice of the kind [Report].
func (s Space) ReadRollCall(notice Notice) RollCall {
	id, records, _ := strings.Cut(notice.Record, " ")
	call := RollCall{ID: id}
	for record := range strings.FieldsSeq(records) {
		call.Records = append(call.Records, string(s)+record)
	}
	return call
}

// AnswerRoll tells the asker of a roll call that this node has reported. It does not wait.
func (k *Link) AnswerRoll(id string) {
	p := NewPending()
	p.Add(k.Space.roll(id), &local.Request{Op: local.Take, Limit: rollLimit, Cost: 1, Member: k.Node})
	k.Send(p, k.Clock.Now())
}
